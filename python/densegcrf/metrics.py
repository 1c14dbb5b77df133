"""Scores for a set of images: IoU for classes, and max-F and MAE for saliency.

A metric turns each image into a row of numbers, and a set's scores follow from its mean row. So
a bootstrap over images only has to reweight the rows.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Union

import numpy as np

from densegcrf.errors import InputError
from densegcrf.tasks import IGNORE, Task

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Rows = NDArray[np.float64]

RESAMPLES = 2000


class IoU:
    """From one confusion matrix for the whole set. A predicted 255 is a miss.

    A class that is in neither the labels nor the predictions is left out of the mean.
    """

    key, title = "miou", "mIoU"

    def __init__(self, task: Task) -> None:
        self._classes = task.classes

    def row(self, truth: NDArray[np.uint8], prediction: NDArray[np.uint8]) -> Rows:
        """Each class's intersection, and then each one's union."""
        pairs = truth.astype(np.uint16) << 8 | prediction
        counts = np.bincount(pairs.ravel(), minlength=256 * 256).reshape(256, 256)[:IGNORE]
        known = slice(len(self._classes))
        both = counts.diagonal()[known]
        return np.asarray(np.r_[both, counts[known].sum(1) + counts[:, known].sum(0) - both], float)

    def headline(self, rows: Rows) -> Rows:
        """The mIoU of each row."""
        both, union = np.split(rows, 2, axis=-1)
        return np.asarray(_ratio(_ratio(both, union).sum(-1), (union > 0).sum(-1)))

    def scores(self, rows: Rows) -> dict[str, Any]:
        """The keys are "miou", and "iou", which maps each class's name to its score or None."""
        total = rows.sum(0)
        if not total.any():
            raise InputError(f"every label is {IGNORE} (ignore), so there is nothing to score.")
        iou = [float(both / union) if union else None for both, union in total.reshape(2, -1).T]
        return {"miou": float(self.headline(total)), "iou": dict(zip(self._classes, iou))}

    @classmethod
    def lines(cls, scores: dict[str, Any]) -> list[tuple[str, float | None]]:
        return [*scores["iou"].items(), (cls.title, scores["miou"])]

    @staticmethod
    def show(value: float, sign: str = "") -> str:
        return f"{100 * value:{sign}.2f}"


class Saliency:
    """Each map is stretched to span 0 to 1. Precision and recall are averaged over the images at
    each of 256 thresholds, and max-F is the best F-measure of those, with beta^2 = 0.3."""

    key, title = "max_f", "max-F"

    def row(self, truth: NDArray[np.uint8], prediction: NDArray[np.uint8]) -> Rows:
        """Each threshold's precision, each one's recall, and the mean absolute error."""
        pairs = truth.astype(np.uint16) << 8 | prediction
        counts = np.bincount(pairs.ravel(), minlength=512)[:512].reshape(2, 256)
        low, high = int(prediction.min()), int(prediction.max())
        # A flat map can't be stretched.
        levels = (np.arange(256) - low) / (high - low) if high > low else np.arange(256) / 255
        error = (counts * abs(levels - [[0], [1]])).sum() / counts.sum()
        first = np.searchsorted(levels, np.arange(256) / 255)  # The lowest value at a threshold.
        false, true = counts[:, ::-1].cumsum(1)[:, ::-1][:, first]
        precision, recall = _ratio(true, true + false), _ratio(true, counts[1].sum())
        return np.concatenate([precision, recall, [error]])

    def headline(self, rows: Rows) -> Rows:
        """The max-F of each row."""
        precision, recall = rows[..., :256], rows[..., 256:512]
        return np.asarray(_ratio(1.3 * precision * recall, 0.3 * precision + recall).max(-1))

    def scores(self, rows: Rows) -> dict[str, Any]:
        mean = rows.mean(0)
        return {"max_f": float(self.headline(mean)), "mae": float(mean[-1])}

    @classmethod
    def lines(cls, scores: dict[str, Any]) -> list[tuple[str, float | None]]:
        return [("MAE", scores["mae"]), (cls.title, scores["max_f"])]

    @staticmethod
    def show(value: float, sign: str = "") -> str:
        return f"{value:{sign}.4f}"


Metric = Union[IoU, Saliency]


def metric_for(task: Task) -> Metric:
    return Saliency() if task.coding == "mask" else IoU(task)


def gain(metric: Metric, rows: Rows, baseline: Rows) -> dict[str, Any]:
    """How far one method is ahead of another on the same images, with a 95% bootstrap interval."""
    count = len(rows)
    random = np.random.default_rng(0)
    draws = []
    for _ in range(RESAMPLES // 100):
        weights = random.multinomial(count, np.full(count, 1 / count), 100) / count
        draws.append(metric.headline(weights @ rows) - metric.headline(weights @ baseline))
    return {
        "value": float(metric.headline(rows.mean(0)) - metric.headline(baseline.mean(0))),
        "interval": np.percentile(draws, [2.5, 97.5]).tolist(),
    }


def _ratio(numerator: Any, denominator: Any) -> Any:
    """0 where the denominator is, and so the numerator too."""
    return numerator / np.where(denominator > 0, denominator, 1)
