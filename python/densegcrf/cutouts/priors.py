"""What a pixel's position says, as its cost of being foreground."""

from __future__ import annotations

import numpy as np

from densegcrf.cutouts.grid import Mask, Reals
from densegcrf.cutouts.hints import Box, Hints

_SLOPE = 1.5
_NEUTRAL = 0.55  # The distance from the box's centre at which position says nothing.
_UNBOXED = 0.5  # Without a box, most of an image is background.
_STROKE = 2.0
_REACH = 12.0  # In a box, strokes are corrections, and count only for this many pixels.


def offsets(box: Box, shape: tuple[int, ...]) -> tuple[Reals, Reals]:
    """Each row's and each column's distance from the box's centre; its sides are at 1."""
    y = abs(2 * np.arange(shape[0]) + 1 - box.y1 - box.y2) / box.shape[0]
    x = abs(2 * np.arange(shape[1]) + 1 - box.x1 - box.x2) / box.shape[1]
    return y[:, None], x


def position(hints: Hints, boxed: bool) -> Reals:
    """An object tends to fill the middle of its box, and a pixel to go with the nearer stroke."""
    shape = hints.inside.shape
    if not boxed:
        return _UNBOXED + _from_strokes(hints, sum(shape))
    y, x = offsets(hints.extent, shape)
    costs: Reals = _SLOPE * (np.cbrt(y**3 + x**3) - _NEUTRAL)
    if hints.foreground.any() or hints.background.any():
        costs += _from_strokes(hints, _REACH)
    return costs


def _from_strokes(hints: Hints, reach: float) -> Reals:
    from scipy.ndimage import distance_transform_edt  # Slow to import, and only strokes need it.

    def distance(strokes: Mask) -> Reals:
        found = distance_transform_edt(~strokes) if strokes.any() else np.full(strokes.shape, reach)
        return np.asarray(np.minimum(found, reach))

    foreground, background = distance(hints.foreground), distance(hints.background)
    return _STROKE * (foreground - background) / (foreground + background)
