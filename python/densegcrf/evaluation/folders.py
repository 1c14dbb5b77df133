"""Scores any folder of predictions."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.contrib.concurrent import thread_map

from densegcrf import ownership
from densegcrf.data import images
from densegcrf.data.text import some
from densegcrf.errors import InputError
from densegcrf.inference.files import BESIDE
from densegcrf.runtime import hardware
from densegcrf.tasks import Task
from densegcrf.tasks.kind import count

log = logging.getLogger(__name__)


def evaluate_folders(task: Task, predictions: Path, labels: Path) -> dict[str, Any]:
    """Scores each prediction against the labels of the same stem.

    The labels' folder may hold more, such as the training set's; "unscored" counts those.
    """
    kind, suffixes, counts, guesses = task.kind, images.LABEL_SUFFIXES, {}, {}
    beside = tuple(filter(None, (*BESIDE, kind.folder)))
    predicted = images.by_stem(images.in_folder(predictions, suffixes, beside))
    inner = predictions / kind.folder
    if kind.folder and inner.is_dir() and ownership.is_ours(min(predicted.values()), "prediction"):
        return evaluate_folders(task, inner, labels)
    truths = images.by_stem(images.in_folder(labels, suffixes))

    def row(path: Path) -> Any:
        if path.stem not in truths:
            raise InputError(f"{labels} has no labels for {path}. Add them, or move that file.")
        truth, prediction = kind.read(truths[path.stem]), kind.read_prediction(path)
        images.check_same_size(path, prediction, truths[path.stem], truth)
        counts[truths[path.stem]], guesses[path] = count(truth), count(prediction)
        return kind.row(truth, prediction)

    options = {"desc": "evaluating", "leave": False, "disable": None}
    rows = np.array(thread_map(row, [*predicted.values()], max_workers=hardware.cores(), **options))
    kind.check(dict(sorted(counts.items())))
    kind.check(dict(sorted(guesses.items())), predicted=True)
    if spare := sorted(set(truths.values()) - set(counts)):
        log.warning(f"These label files have no prediction:{some(spare)}")
    return {**kind.scores(rows), "images": len(rows), "unscored": len(spare)}
