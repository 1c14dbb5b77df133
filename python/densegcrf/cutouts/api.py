"""`densegcrf.cutout`."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from densegcrf.cutouts import dual, methods
from densegcrf.cutouts.energy import Energy
from densegcrf.cutouts.grid import Mask, Photo, dilate
from densegcrf.cutouts.hints import Hints
from densegcrf.cutouts.progress import Step
from densegcrf.data import images
from densegcrf.errors import InputError
from densegcrf.inference.refinement import soften


class CutoutWarning(UserWarning):
    """The mask rests on a guess."""


@dataclass(frozen=True, eq=False)
class Cutout:
    """An object's mask.

    Attributes:
        mask: H x W, and True on the object. It is never empty.
        energy: The mask's histogram energy in nats, whichever method found it.
        lower_bound: From "dual", an energy that no mask within the hints is below. Else None.
        certified: Whether the bound meets the energy, which proves the mask a global optimum.
        history: From "em" and "dual", the best energy and bound after each minimum cut.
        alpha: If `soft` was asked for, H x W from 0 to 255: the mask with a soft edge. Else None.
    """

    mask: Mask = field(repr=False)
    energy: float
    lower_bound: float | None
    certified: bool
    history: tuple[Step, ...] = field(repr=False)
    alpha: NDArray[np.uint8] | None = field(default=None, repr=False)

    @property
    def gap(self) -> float | None:
        """The most by which the energy can exceed the least one."""
        return None if self.lower_bound is None else self.energy - self.lower_bound

    @property
    def verdict(self) -> str:
        """What the bound says, in words."""
        if self.gap is None:
            return "no bound"
        return "proven optimal" if self.certified else f"at most {self.gap:,.3f} above the optimum"


def cutout(
    image: ArrayLike,
    box: Sequence[float] | None = None,
    method: str = "auto",
    *,
    foreground: ArrayLike | None = None,
    background: ArrayLike | None = None,
    max_side: int | None = None,
    soft: bool = False,
) -> Cutout:
    """Cuts an object out of a photo, given a box, strokes, or both.

    Args:
        image: H x W x 3 in RGB, or grey, or with an alpha channel, which is ignored. Of 8 or 16
            bits, whose own range is then stretched to 8.
        box: (x1, y1, x2, y2), with x2 and y2 exclusive. All that is outside is background.
        method: "auto", for the best masks in the least time; "grabcut", with Gaussian mixtures;
            "em", with histograms; or "dual", which also bounds the energy from below.
        foreground, background: H x W, and not 0 on pixels that are known to be so.
        max_side: For the methods other than "auto", solve a copy no longer than this, and refine
            its mask to full size. The energy and bound of "em" and "dual" are then the copy's.
        soft: Also give `alpha`.

    Raises:
        InputError: The image, the hints or an option can't be used. It is a ValueError.

    Warns:
        CutoutWarning: No background is known, or nothing stands out from it.

    >>> image = np.zeros((40, 60, 3), np.uint8)
    >>> image[10:30, 20:40] = 200, 30, 30
    >>> result = cutout(image, box=(15, 5, 45, 35), method="dual")
    >>> int(result.mask.sum()), result.certified
    (400, True)
    """
    photo = _photo(image)
    hints = Hints.checked(photo.shape[:2], box, foreground, background)
    mask, progress, doubts = methods.Cutter(method, max_side).run(photo, hints, box is not None)
    for doubt in doubts:
        warnings.warn(doubt, CutoutWarning, stacklevel=2)
    alpha = _soft_alpha(photo, mask, hints) if soft else None
    if progress is None:
        return Cutout(mask, Energy(photo)(mask), None, False, (), alpha)
    certified = dual.proves(progress, progress.energy)
    history = tuple(progress.history)
    return Cutout(mask, progress.energy, progress.lower_bound, certified, history, alpha)


def _soft_alpha(photo: Photo, mask: Mask, hints: Hints) -> NDArray[np.uint8]:
    """The object's refined probability in a band along the mask's edge. The hints still hold."""
    reach = max(3, max(mask.shape) // 300)
    chance = soften(photo, mask, reach)[1][-1]
    band = dilate(mask, reach) & dilate(~mask, reach) & hints.upper & ~hints.foreground
    # The tails are cut off, so that no haze is left round the object.
    return np.asarray(np.rint(255 * np.where(band, (1.25 * chance - 0.125).clip(0, 1), mask)), "u1")


def _photo(image: ArrayLike) -> Photo:
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = image.convert("RGB")
    values = np.asarray(image)
    if values.ndim == 2:
        values = values[..., None]
    if values.ndim != 3 or not 1 <= values.shape[2] <= 4 or not values.size:
        raise InputError(
            f"the image must be an array of H x W x 3, not of shape {values.shape}. To load a "
            f"file, call {images.__name__}.read_image."
        )
    if values.dtype.kind != "u" or values.itemsize > 2:
        raise InputError(
            f"the image holds {values.dtype}, whose range is unknown. Scale it to 0..255, and "
            "convert it to uint8."
        )
    colours = values[..., :3] if values.shape[2] > 2 else values[..., 0]
    return np.ascontiguousarray(images.rgb(colours))
