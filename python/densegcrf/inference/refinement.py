"""`densegcrf.refine`: a G-CRF at the photo's own size, which needs no training."""

from __future__ import annotations

import math
from typing import Any, Sequence

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from typing_extensions import Annotated

from densegcrf.core.refine import CoarseScores, sharpen
from densegcrf.errors import InputError
from densegcrf.inference.postprocess import Postprocess, Weight
from densegcrf.inference.scores import Scores, best_labels
from densegcrf.recipes import STRIDE

MAX_VALUES = 2**31  # Pixels times classes.
_FLOOR = -10  # No class is further below the best than this, in log-probability.
_CONTENDER = math.log(0.5)  # A class that is never this close to the best is left out.
# Scores with a smaller stride were probably enlarged, from about this many along the photo.
_FINE, _CELLS = 3, 40
# Beyond the first stride, a photo's edges are too gradual for neighbouring pixels to show them.
# It is then solved at the second one first.
_COARSE, _REDUCED = 24, 12
Floats = NDArray[np.float32]


class Refinement(Postprocess, frozen=True):
    """The settings of `refine`, which docs/refine.md explains."""

    FILE = "refine.json"
    CHOICES = {  # noqa: RUF012
        "smoothing": (0.03, 0.1, 0.2, 0.8, 1.6),
        "sharpening": (0, 0.5, 1.5),
        "detail": (0, 0.2, 0.8),
        "colour": (2, 3, 6, 10),
    }

    smoothing: Weight = 0.4
    colour: Annotated[float, msgspec.Meta(ge=0.1, le=1e4)] = 4
    sharpening: Annotated[float, msgspec.Meta(ge=0, le=10)] = 1
    detail: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.4

    def probabilities(self, image: NDArray[np.uint8], scores: Scores, unary: bool) -> Floats:
        values = np.array(scores.unary if unary else scores.crf, np.float32)
        if values.shape[1:] == scores.size:
            return self(image, CoarseScores.spanning(values, scores.size))
        return self(image, CoarseScores(values, (0, 0), (STRIDE, STRIDE)))

    def __call__(
        self, image: NDArray[np.uint8], grid: CoarseScores, stride: float | None = None
    ) -> Floats:
        """The probabilities, L x H x W. The grid's values are overwritten."""
        values, size = grid.values, image.shape[:2]
        _check_size(len(values), size)
        values -= values.max(0)
        np.maximum(values, _FLOOR, out=values)
        peaks = values.max((1, 2))
        kept = np.flatnonzero(peaks >= min(_CONTENDER, np.sort(peaks)[-2:][0]))
        for place, label in enumerate(kept):
            values[place] = values[label]
        result = np.zeros((len(values), *size), np.float32)
        grid = grid._replace(values=values[: len(kept)])
        self._fill([result[label] for label in kept], image, grid, _stride(size, grid.step, stride))
        return result

    def _fill(
        self, planes: Sequence[Floats], image: NDArray[np.uint8], grid: CoarseScores, stride: float
    ) -> None:
        size = image.shape[:2]
        if stride > _COARSE and min(grid.step) >= _FINE:
            factor = stride / _REDUCED
            small = _resized(image, [side / factor for side in size])
            ratios = np.divide(small.shape[:2], size)
            first, step = (
                (np.add(grid.first, 0.5) * ratios - 0.5).tolist(),
                list(grid.step * ratios),
            )
            values = np.empty((len(planes), *small.shape[:2]), np.float32)
            self._fill(list(values), small, CoarseScores(grid.values, first, step), _REDUCED)
            np.log(np.maximum(values, math.exp(_FLOOR), out=values), out=values)
            return self._fill(planes, image, CoarseScores.spanning(values, size), factor)
        grids = [grid]
        if stride > 1.25 * math.sqrt(math.prod(grid.step)):
            cells = [_resized(plane, [side / stride for side in size]) for plane in grid.values]
            grids.insert(0, CoarseScores.spanning(np.stack(cells), size))
        settings = self.smoothing * stride**2, self.colour, self.sharpening, self.detail
        return sharpen(image, grids, settings, planes)


def refine(
    image: ArrayLike, probabilities: ArrayLike, *, stride: float | None = None, **settings: float
) -> Floats:
    """Sharpens any model's probabilities along a photo's edges, and returns them at its size.

    Args:
        image: H x W x 3 of uint8, in RGB.
        probabilities: L x h x w, spanning the photo at any size. One object's may be h x w, and
            the result is then H x W.
        stride: The photo's pixels for each of the model's scores, if those have been enlarged.
        settings: `smoothing`, `colour`, `sharpening` and `detail`, in place of their defaults.

    Raises:
        InputError: The image, the probabilities or a setting can't be used. It is a ValueError.

    >>> image = np.zeros((32, 32, 3), np.uint8)
    >>> image[:, 13:] = 200
    >>> sharp = refine(image, [[0.1, 0.2, 0.8, 0.9]] * 4)  # Its own edge is at column 16.
    >>> int((sharp[0] > 0.5).argmax())
    13
    """
    photo, values = _photo(image), np.asarray(probabilities)
    if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "fiub":
        raise InputError(
            f"the probabilities must be numbers of shape L x h x w, or h x w for one object, not "
            f"{values.dtype} of shape {values.shape}. Give one photo's at a time."
        )
    if not (values.min() >= 0 and values.max() <= 1.001):
        raise InputError(
            f"probabilities lie from 0 to 1, and these from {values.min():.4g} to "
            f"{values.max():.4g}. Apply a softmax to logits, or divide a map of bytes by 255."
        )
    if values.ndim == 2 or len(values) == 1:
        chance = values.reshape(values.shape[-2:]).astype(np.float32).clip(0, 1)
        both = refine(photo, np.stack([1 - chance, chance]), stride=stride, **settings)
        return both[1] if values.ndim == 2 else both[1:]
    if abs(values.sum(0, np.float32) - 1).max() > 0.05:
        raise InputError(
            f"the probabilities, of shape {values.shape}, don't sum to 1 over their first axis. "
            "Put the classes first, and include the background."
        )
    logs = np.maximum(values, 1e-30, dtype=np.float32, order="C")
    grid = CoarseScores.spanning(np.log(logs, out=logs), photo.shape[:2])
    return checked_settings(settings)(photo, grid, stride)


def refine_labels(
    image: ArrayLike, labels: ArrayLike, *, stride: float | None = None, **settings: float
) -> NDArray[Any]:
    """As `refine`, for a hard mask: h x w of at most 256 different values. Returns H x W."""
    codes, probabilities = soften(image, labels, stride, **settings)
    return np.asarray(codes[best_labels(probabilities, probabilities[0].shape)])


def soften(
    image: ArrayLike, labels: ArrayLike, stride: float | None, **settings: float
) -> tuple[NDArray[Any], Floats]:
    """A hard mask's different values, and the refined probabilities of each."""
    photo, mask = _photo(image), np.asarray(labels)
    codes, size = np.unique(mask), photo.shape[:2]
    if mask.ndim != 2 or not 0 < len(codes) <= 256 or mask.dtype.kind not in "iub":
        raise InputError(
            f"a mask must be h x w of at most 256 different integers, not {len(codes)} of "
            f"{mask.dtype} in shape {mask.shape}. For probabilities, call refine."
        )
    _check_size(len(codes), max(size, mask.shape, key=math.prod))
    grid = CoarseScores.spanning(np.empty((len(codes), *mask.shape), np.float32), size)
    stride = _stride(size, grid.step, stride)
    cells = np.minimum([side / stride for side in size], mask.shape)
    for plane, code in zip(grid.values, codes):
        # A label keeps its own pixels, however thin it is, and contests those nearby.
        own = np.asarray(mask == code, np.float32)
        near = _resized(
            _resized(own, cells, Image.Resampling.BILINEAR), mask.shape, Image.Resampling.BILINEAR
        )
        np.log(np.maximum(near, own) + 1e-5, out=plane)
    return codes, checked_settings(settings)(photo, grid, stride)


def _photo(image: ArrayLike) -> NDArray[np.uint8]:
    photo = np.asarray(image)
    if photo.dtype != np.uint8 or photo.shape[2:] != (3,) or not photo.size:
        raise InputError(
            f"the image must be H x W x 3 of uint8, not {photo.dtype} of shape {photo.shape}. To "
            "load a file, call densegcrf.data.images.read_image."
        )
    return photo


def checked_settings(settings: dict[str, float]) -> Refinement:
    try:
        return msgspec.convert({name: float(v) for name, v in settings.items()}, Refinement)
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        names = ", ".join(Refinement.__struct_fields__)
        raise InputError(f"bad setting: {error}. The settings are stride, {names}.") from None


def _check_size(classes: int, size: Sequence[int]) -> None:
    if classes * math.prod(size) > MAX_VALUES:
        raise InputError(
            f"refine takes {MAX_VALUES / classes / 1e6:.0f} megapixels with {classes} classes. "
            "Scale the image down, or leave out the classes that it doesn't show."
        )


def _stride(size: Sequence[int], step: Sequence[float], given: float | None) -> float:
    """The size in pixels of the smallest detail that the scores can be trusted with."""
    own = math.sqrt(math.prod(step))
    if given is None:
        return own if own >= _FINE else max(_FINE, max(size) / _CELLS)
    if not 1 <= given <= 1e6:
        raise InputError(f"the stride is a number of pixels, from 1 to a million, not {given}.")
    return max(own, given)


def _resized(values: NDArray[Any], size: Any, method: int = Image.Resampling.BOX) -> NDArray[Any]:
    height, width = (max(1, round(side)) for side in size)
    return np.asarray(Image.fromarray(values).resize((width, height), method))
