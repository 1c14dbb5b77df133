"""Post-processing whose settings can be tuned and kept, such as the dense CRF."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, ClassVar, Dict, Tuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from typing_extensions import Annotated

from densegcrf import atomic
from densegcrf.data import text
from densegcrf.errors import InputError

if TYPE_CHECKING:
    from densegcrf.inference.scores import Scores

MAX_SCORES = 2**28  # The dense CRF's pixels times classes. Each takes about 40 bytes.
Deviation = Annotated[float, msgspec.Meta(ge=0.1, le=1e4)]
Weight = Annotated[float, msgspec.Meta(ge=0, le=1e4)]
Own = TypeVar("Own", bound="Postprocess")


class Postprocess(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A subclass's fields are its settings.

    Attributes:
        FILE: Where a run keeps the tuned ones.
        CHOICES: What tuning tries, one setting at a time and in this order.
    """

    FILE: ClassVar[str]
    # msgspec evaluates this, on Python 3.8 too.
    CHOICES: ClassVar[Dict[str, Tuple[float, ...]]]  # noqa: UP006

    def probabilities(
        self, image: NDArray[np.uint8], scores: Scores, unary: bool
    ) -> NDArray[np.float32]:
        """L x H x W."""
        raise NotImplementedError

    @classmethod
    def read(cls: type[Own], path: Path, scores: str) -> Own:
        """The settings that were tuned for these scores, "unary" or "crf", or else the defaults."""
        return cls._stored(path).get(scores, cls())

    def write(self, path: Path, scores: str) -> None:
        atomic.write_json(path, msgspec.to_builtins({**self._stored(path), scores: self}))

    @classmethod
    def tuned(cls: type[Own], score: Callable[[Own], float]) -> Own:
        """One round of coordinate search from the defaults, so it never scores below them."""
        known: dict[Own, float] = {}
        best = cls()
        for name, values in cls.CHOICES.items():
            candidates = [best, *(msgspec.structs.replace(best, **{name: v}) for v in values)]
            for candidate in candidates:
                if candidate not in known:
                    known[candidate] = score(candidate)
            best = max(candidates, key=known.__getitem__)
        return best

    @classmethod
    def _stored(cls: type[Own], path: Path) -> dict[str, Own]:
        layout: Any = Dict[str, cls]  # type: ignore[valid-type]
        return text.read_json(path, layout, "Correct it, or delete it.") if path.exists() else {}


class DenseCRF(Postprocess, frozen=True):
    """Krähenbühl and Koltun's dense CRF. pydensecrf does the work.

    The defaults are DeepLab-v2's for VOC. Deviations are in pixels, or in levels of 0 to 255.
    """

    FILE = "dense_crf.json"
    CHOICES = {
        "bilateral_xy": (8, 20, 67, 120),
        "bilateral_rgb": (3, 6, 13),
        "bilateral_weight": (0.5, 1, 2, 4, 8),
        "gaussian_weight": (0, 1, 3),
        "gaussian_xy": (1, 3),
    }

    iterations: Annotated[int, msgspec.Meta(ge=1, le=10000)] = 10
    gaussian_xy: Deviation = 1
    gaussian_weight: Weight = 3
    bilateral_xy: Deviation = 67
    bilateral_rgb: Deviation = 3
    bilateral_weight: Weight = 4

    def probabilities(
        self, image: NDArray[np.uint8], scores: Scores, unary: bool
    ) -> NDArray[np.float32]:
        if len(scores.crf) * image[..., 0].size > MAX_SCORES:
            raise InputError(
                f"the dense CRF takes {MAX_SCORES / len(scores.crf) / 1e6:.0f} megapixels "
                "with these classes. Scale the image down, or leave out --dense-crf."
            )
        return self(image, np.stack(list(scores.planes(unary))))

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
