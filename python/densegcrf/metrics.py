"""Intersection over union, from one confusion matrix for a whole set."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from densegcrf.errors import InputError
from densegcrf.tasks import IGNORE, Task

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Confusion:
    """Counts pixels by true and predicted label."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._counts = np.zeros((256, 256), np.int64)

    def add(self, truth: NDArray[np.uint8], prediction: NDArray[np.uint8]) -> None:
        pairs = truth.astype(np.uint16) << 8 | prediction
        self._counts += np.bincount(pairs.ravel(), minlength=256 * 256).reshape(256, 256)

    def scores(self) -> dict[str, Any]:
        """The keys are "miou", and "iou", which maps each class's name to its own score.

        A class that is in neither the labels nor the predictions has None, and is left out of
        the mean. A predicted 255 is a miss.
        """
        counts = self._counts[:IGNORE]
        if not counts.any():
            raise InputError(f"every label is {IGNORE} (ignore), so there is nothing to score.")
        iou: dict[str, float | None] = {}
        for label, name in enumerate(self._task.classes):
            union = counts[label].sum() + counts[:, label].sum() - counts[label, label]
            iou[name] = float(counts[label, label] / union) if union else None
        present = [score for score in iou.values() if score is not None]
        return {"miou": sum(present) / len(present), "iou": iou}
