"""Evaluation, reports and prediction take any segmenter, in a Python that has no Caffe."""

import importlib.util
import sys

import numpy as np
from PIL import Image

from densegcrf.data import images
from densegcrf.data.lists import Pair
from densegcrf.evaluation import report, validate
from densegcrf.evaluation.folders import evaluate_folders
from densegcrf.inference.files import label_files
from densegcrf.inference.scores import Method, Scores
from densegcrf.tasks import Task


class Brightness:
    task = Task(("dark", "light"))

    def __call__(self, image):
        scores = np.float32([127.5 - image[..., 0], image[..., 0] - 127.5])
        return Scores(scores, scores, image.shape[:2])


def test_a_few_lines_are_evaluated_reported_and_predicted_with(tmp_path):
    photo, truth = np.zeros((2, 10, 20), np.uint8)
    photo[:, 10:], truth[:, 12:] = 200, 1  # Two columns are light, but labelled dark.
    pair, segmenter = Pair(tmp_path / "a.bmp", tmp_path / "labels/a.png"), Brightness()
    pair.labels.parent.mkdir()
    Image.fromarray(photo).save(pair.image)
    images.write_labels(pair.labels, truth)

    rows = validate.measure(segmenter, [pair])[0].rows
    scores = validate.summary(segmenter.task.kind, rows)
    assert scores["iou"] == {"dark": 10 / 12, "light": 8 / 10}
    page = tmp_path / "report.html"
    report.write(page, segmenter, [pair], scores, {Method(): rows}, report.About("Brightness"))
    assert "prediction: 81.67 mIoU" in page.read_text(encoding="utf-8")
    assert not label_files(segmenter, images.by_stem([pair.image]), tmp_path / "out")
    np.testing.assert_array_equal(Image.open(tmp_path / "out/a.png"), photo > 0)
    stored = evaluate_folders(segmenter.task, tmp_path / "out", pair.labels.parent)
    assert stored["iou"] == scores["iou"]
    assert "caffe" not in sys.modules
    assert importlib.util.find_spec("caffe") is None
