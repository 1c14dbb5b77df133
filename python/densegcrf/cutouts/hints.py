"""What the user says about the object: a box, strokes, or both."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import numpy as np
from numpy.typing import ArrayLike

from densegcrf.cutouts.grid import Mask
from densegcrf.errors import InputError


class Box(NamedTuple):
    """Pixels from (x1, y1) up to, but not including, (x2, y2)."""

    x1: int
    y1: int
    x2: int
    y2: int

    @classmethod
    def within(cls, corners: Sequence[float], shape: tuple[int, ...]) -> Box:
        """The part of an image that lies between two opposite corners, given in either order."""
        try:
            xa, ya, xb, yb = (math.floor(value + 0.5) for value in corners)
        except (TypeError, ValueError, OverflowError):
            raise InputError(
                f"a box is four numbers, x1, y1, x2 and y2, not {corners!r}."
            ) from None
        shown = "the box ({:g}, {:g}, {:g}, {:g})".format(*corners)
        # A corner plus a size can reach 2, and VOC's corners lose 1.
        if all(abs(value) <= 2 for value in corners) and any(value % 1 for value in corners):
            raise InputError(f"{shown} seems to be in fractions of the image. Give it in pixels.")
        if xa == xb or ya == yb:
            raise InputError(f"{shown} has no area. Give two opposite corners: x1, y1, x2, y2.")
        box = cls(min(xa, xb), min(ya, yb), max(xa, xb), max(ya, yb)).grown(0, shape)
        if min(box.shape) <= 0:
            raise InputError(
                f"{shown} is outside the image, which is {shape[1]} wide and {shape[0]} high. "
                "x counts from the left and y from the top."
            )
        return box

    @classmethod
    def around(cls, mask: Mask) -> Box:
        x, y = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
        return cls(int(x[0]), int(y[0]), int(x[-1]) + 1, int(y[-1]) + 1)

    @property
    def shape(self) -> tuple[int, int]:
        return self.y2 - self.y1, self.x2 - self.x1

    @property
    def area(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y1, self.y2), slice(self.x1, self.x2)

    def grown(self, margin: int, shape: tuple[int, ...]) -> Box:
        """With a margin on each side, as far as the image goes."""
        x1, y1 = max(self.x1 - margin, 0), max(self.y1 - margin, 0)
        return Box(x1, y1, min(self.x2 + margin, shape[1]), min(self.y2 + margin, shape[0]))


class Hints(NamedTuple):
    """Three masks: the strokes of each kind, and the box's inside, which without one is all."""

    foreground: Mask
    background: Mask
    inside: Mask

    @classmethod
    def checked(
        cls,
        shape: tuple[int, ...],
        box: Sequence[float] | None,
        foreground: ArrayLike | None,
        background: ArrayLike | None,
    ) -> Hints:
        inside = np.full(shape, box is None)
        if box is not None:
            inside[Box.within(box, shape).slices] = True
        hints = cls(_strokes(foreground, shape), _strokes(background, shape), inside)
        if box is None and not hints.foreground.any():
            raise InputError("say where the object is, with a box or with foreground strokes.")
        if (both := hints.foreground & hints.background).any():
            y, x = np.unravel_index(both.argmax(), shape)
            raise InputError(f"both kinds of stroke cover the pixel at ({x}, {y}). Erase one.")
        if not hints.upper.any():
            raise InputError("background strokes cover the whole box. Erase some, or move the box.")
        if hints.foreground.all():
            raise InputError("foreground strokes cover the whole image. Mark only the object.")
        return hints

    @property
    def upper(self) -> Mask:
        """Where the object may be. A stroke counts for more than the box."""
        return (self.inside & ~self.background) | self.foreground

    @property
    def extent(self) -> Box:
        """The box, stretched over any foreground strokes beyond it."""
        return Box.around(self.inside | self.foreground)

    def framed(self) -> Hints:
        """With the outermost pixels as background, for when no other background is known."""
        frame = ~self.foreground
        frame[1:-1, 1:-1] = False
        if frame.all() or not frame.any():
            raise InputError("no background is known. Draw a smaller box, or background strokes.")
        return self._replace(background=frame)


def _strokes(values: ArrayLike | None, shape: tuple[int, ...]) -> Mask:
    strokes = np.zeros(shape, bool) if values is None else np.not_equal(values, 0)
    if strokes.shape != shape:
        raise InputError(f"strokes must have the image's shape, {shape}, not {strokes.shape}.")
    return strokes
