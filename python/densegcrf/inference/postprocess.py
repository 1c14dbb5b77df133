"""Krähenbühl and Koltun's dense CRF, as post-processing. pydensecrf does the work."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Dict

import msgspec
import numpy as np
from numpy.typing import NDArray
from typing_extensions import Annotated

from densegcrf import atomic
from densegcrf.data import text

MAX_SCORES = 2**28  # Pixels times classes. Each takes about 40 bytes.
# What tuning tries, one setting at a time and in this order.
_CHOICES: dict[str, tuple[Any, ...]] = {
    "bilateral_xy": (8, 20, 67, 120),
    "bilateral_rgb": (3, 6, 13),
    "bilateral_weight": (0.5, 1, 2, 4, 8),
    "gaussian_weight": (0, 1, 3),
    "gaussian_xy": (1, 3),
}


Deviation = Annotated[float, msgspec.Meta(ge=0.1, le=1e4)]
Weight = Annotated[float, msgspec.Meta(ge=0, le=1e4)]


class DenseCRF(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are DeepLab-v2's for VOC. Deviations are in pixels, or in levels of 0 to 255."""

    iterations: Annotated[int, msgspec.Meta(ge=1, le=10000)] = 10
    gaussian_xy: Deviation = 1
    gaussian_weight: Weight = 3
    bilateral_xy: Deviation = 67
    bilateral_rgb: Deviation = 3
    bilateral_weight: Weight = 4

    @classmethod
    def read(cls, path: Path, scores: str) -> DenseCRF:
        """The settings that were tuned for these scores, "unary" or "crf", or else the defaults."""
        return _stored(path).get(scores, cls())

    def write(self, path: Path, scores: str) -> None:
        atomic.write_json(path, msgspec.to_builtins({**_stored(path), scores: self}))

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
        return np.array(field.inference(self.iterations), np.float32).reshape(scores.shape)


def tuned(score: Callable[[DenseCRF], float]) -> DenseCRF:
    """One round of coordinate search from the defaults, so the result never scores below them."""
    known: dict[DenseCRF, float] = {}
    best = DenseCRF()
    for name, values in _CHOICES.items():
        candidates = [best, *(msgspec.structs.replace(best, **{name: value}) for value in values)]
        for candidate in candidates:
            if candidate not in known:
                known[candidate] = score(candidate)
        best = max(candidates, key=known.__getitem__)
    return best


def _stored(path: Path) -> dict[str, DenseCRF]:
    remedy = "Correct it, or delete it."
    return text.read_json(path, Dict[str, DenseCRF], remedy) if path.exists() else {}
