"""Scoring folders of predictions, which needs no Caffe."""

import json

import numpy as np
import pytest

from commands import densegcrf, refusal
from densegcrf.data.images import write_labels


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
