"""Scoring folders of predictions, which needs no Caffe."""

import json

import numpy as np
import pytest

from commands import densegcrf, refusal
from densegcrf.data.images import write_image, write_labels
from densegcrf.errors import InputError
from densegcrf.evaluation.folders import evaluate_folders
from densegcrf.evaluation.validate import gain
from densegcrf.tasks import TASKS, Task


@pytest.fixture
def folders(tmp_path):
    files = {
        "truth/a.png": [[0, 0, 1, 255]],
        "guess/a.png": [[0, 1, 1, 5]],
        "truth/b.PNG": [[1, 1], [2, 0]],
        "guess/b.png": [[1, 255], [1, 0]],
        "truth/training.png": [[3]],
    }
    for name, labels in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_labels(tmp_path / name, np.array(labels, np.uint8))
    return "--predictions", tmp_path / "guess", "--labels", tmp_path / "truth"


def test_one_confusion_matrix_for_the_whole_set(folders):
    scores = json.loads(densegcrf("evaluate", "--task", "parts", *folders, "--json").stdout)
    # Counted by hand. Class 5 is predicted only where the truth is ignored, so it is left out.
    assert list(scores["iou"].values()) == [2 / 3, 2 / 5, 0, None, None, None, None]
    assert scores["miou"] == pytest.approx((2 / 3 + 2 / 5) / 3)
    table = densegcrf("evaluate", "--task", "parts", *folders).stdout
    assert "35.56" in table
    assert "1 label files have no prediction" in table


def test_refusals(folders):
    assert "--task or --classes" in refusal("evaluate", *folders)
    assert "has label 5" in refusal("evaluate", "--classes", 4, *folders)
    write_labels(folders[1] / "training.png", np.zeros((2, 2), np.uint8))
    assert "same size" in refusal("evaluate", "--task", "voc", *folders)
    (folders[3] / "a.png").unlink()
    assert "no labels for" in refusal("evaluate", "--task", "voc", *folders)


@pytest.mark.parametrize(
    ("task", "truth", "guess", "message"),
    [
        (Task.numbered(2), 255, 0, "truth.*masks of 0 and 255"),
        (Task.numbered(2), 1, 255, "guess.*masks of 0 and 255"),
        (TASKS["saliency"], 0, 0, "no mask .* has an object"),
    ],
)
def test_masks_with_no_object_are_not_scored(tmp_path, task, truth, guess, message):
    for name, value in (("truth", truth), ("guess", guess)):
        (tmp_path / name).mkdir()
        write_image(tmp_path / name / "a.png", np.uint8([[0, value]]))
    with pytest.raises(InputError, match=message):
        evaluate_folders(task, tmp_path / "guess", tmp_path / "truth")


def test_saliency_scores_match_their_definition(tmp_path):
    random = np.random.default_rng(0)
    curves, errors = [], []
    for folder in ("maps", "masks"):
        (tmp_path / folder).mkdir()
    for name, size in enumerate([(9, 7), (20, 3), (5, 5)]):
        mask = random.random(size) < 0.3
        values = (random.integers(20, 150, size) + 60 * mask).astype(np.uint8)
        write_image(tmp_path / f"maps/{name}.png", values)
        write_image(tmp_path / f"masks/{name}.png", np.uint8(255) * mask)
        stretched = (values - values.min()) / float(np.ptp(values))
        chosen = [stretched >= level / 255 for level in range(256)]
        curves.append([((c & mask).sum() / c.sum(), (c & mask).sum() / mask.sum()) for c in chosen])
        errors.append(abs(stretched - mask).mean())
    precision, recall = np.mean(curves, axis=0).T
    folders = ["--predictions", tmp_path / "maps", "--labels", tmp_path / "masks"]
    scores = json.loads(densegcrf("evaluate", "--task", "saliency", *folders, "--json").stdout)
    assert scores["max_f"] == pytest.approx(
        max(1.3 * precision * recall / (0.3 * precision + recall))
    )
    assert scores["mae"] == pytest.approx(np.mean(errors))


def test_the_interval_is_that_of_resampled_confusion_matrices():
    random, metric = np.random.default_rng(0), Task.numbered(3).kind
    truth = random.integers(3, size=(30, 40), dtype=np.uint8)
    guesses = [np.where(random.random(truth.shape) < p, truth, 0) for p in (0.7, 0.6)]

    def miou(guess, chosen):
        a, b = truth[chosen][..., None] == range(3), guess[chosen][..., None] == range(3)
        return np.mean((a & b).sum((0, 1)) / (a | b).sum((0, 1)))

    draws = [
        miou(guesses[0], c) - miou(guesses[1], c) for c in random.integers(30, size=(2000, 30))
    ]
    result = gain(metric, *(np.array(list(map(metric.row, truth, guess))) for guess in guesses))
    assert result["value"] == pytest.approx(miou(guesses[0], ...) - miou(guesses[1], ...))
    assert result["interval"] == pytest.approx(np.percentile(draws, [2.5, 97.5]), abs=0.004)
