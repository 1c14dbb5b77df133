"""Krähenbühl and Koltun's dense CRF, as post-processing. pydensecrf does the work."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from densegcrf import atomic
from densegcrf.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_SCORES = 2**28  # Pixels times classes. Each takes about 40 bytes.
# What tuning tries, one setting at a time and in this order.
_CHOICES: dict[str, tuple[Any, ...]] = {
    "bilateral_xy": (8, 20, 67, 120),
    "bilateral_rgb": (3, 6, 13),
    "bilateral_weight": (0.5, 1, 2, 4, 8),
    "gaussian_weight": (0, 1, 3),
    "gaussian_xy": (1, 3),
}


@dataclass(frozen=True)
class DenseCRF:
    """The defaults are DeepLab-v2's for VOC. Deviations are in pixels, or in levels of 0 to 255."""

    iterations: int = 10
    gaussian_xy: float = 1
    gaussian_weight: float = 3
    bilateral_xy: float = 67
    bilateral_rgb: float = 3
    bilateral_weight: float = 4

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            low = 0 if name.endswith("weight") else 0.1
            if not (low <= value <= 1e4 and math.isfinite(value)):
                raise InputError(f"{name} must be from {low} to 10000, not {value}.")

    @classmethod
    def read(cls, path: Path, scores: str) -> DenseCRF:
        """The settings that were tuned for these scores, "unary" or "crf", or else the defaults."""
        try:
            return cls(**_stored(path).get(scores, {}))
        except (TypeError, InputError) as error:
            raise InputError(f"can't use {path}: {error} Correct it, or delete it.") from None

    def write(self, path: Path, scores: str) -> None:
        atomic.write_json(path, {**_stored(path), scores: dataclasses.asdict(self)})

    def __call__(
        self, image: NDArray[np.uint8], scores: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """The probabilities, L x H x W, from log-probabilities of that shape and the RGB image."""
        from pydensecrf.densecrf import DenseCRF2D

        count, height, width = scores.shape
        field = DenseCRF2D(width, height, count)
        field.setUnaryEnergy(np.ascontiguousarray(-scores.reshape(count, -1), np.float32))
        field.addPairwiseGaussian(self.gaussian_xy, self.gaussian_weight)
        colours = np.array(image, order="C")  # It wants a writable array.
        field.addPairwiseBilateral(
            self.bilateral_xy, self.bilateral_rgb, colours, self.bilateral_weight
        )
        return np.array(field.inference(int(self.iterations)), np.float32).reshape(scores.shape)


def tuned(score: Callable[[DenseCRF], float]) -> DenseCRF:
    """One round of coordinate search from the defaults, so the result never scores below them."""
    known: dict[DenseCRF, float] = {}
    best = DenseCRF()
    for name, values in _CHOICES.items():
        candidates = [best, *(dataclasses.replace(best, **{name: value}) for value in values)]
        for candidate in candidates:
            if candidate not in known:
                known[candidate] = score(candidate)
        best = max(candidates, key=known.__getitem__)
    return best


def _stored(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig"))) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"can't read {path} as JSON: {error}. Correct it, or delete it.") from None
