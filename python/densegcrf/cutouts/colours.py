"""Smoothed colour histograms, which also speak for colours near those that they have seen."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from densegcrf.cutouts.grid import Integers, Photo, Reals

# Brightness, red against blue, and green against both, in whole numbers.
_AXES = np.array([[1, 1, 1], [1, 0, -1], [-1, 2, -1]], np.float32)
_SIDE = 12
_NARROWEST = np.array([3, 2, 4]) * 1.0  # A bin's least width on each axis.
_BLUR = 0.4  # In bins.
_FLOOR = 0.05  # The share of each histogram that is spread over all colours.
_MAX_ODDS = 5.0


class Colours:
    """Bins that span the colours of one photo, so that faint differences count in a dull one."""

    def __init__(self, photo: Photo) -> None:
        values = _AXES @ photo.reshape(-1, 3).T
        self._least = values.min(axis=1, keepdims=True)
        self._width = np.maximum((np.ptp(values, axis=1) + 1) / _SIDE, _NARROWEST)[:, None]
        steps = np.arange(_SIDE)
        blur = np.exp(-0.5 * ((steps[:, None] - steps) / _BLUR) ** 2)
        self._blur = blur / blur.sum(axis=0)
        self._bins = self.bins(photo)

    def bins(self, colours: Photo) -> Integers:
        places = (_AXES @ colours.reshape(-1, 3).T - self._least) / self._width
        return np.ravel_multi_index(tuple(places.astype(np.intp)), (_SIDE,) * 3, mode="clip")

    def fit(self, weights: Reals) -> tuple[Reals, float]:
        """Each bin's cost, given a weight for each of the photo's pixels; and their total cost."""
        counts = np.bincount(self._bins, weights.ravel(), _SIDE**3)
        smooth = self._blur @ counts.reshape(_SIDE, _SIDE, _SIDE) @ self._blur.T
        smooth = (self._blur @ smooth.reshape(_SIDE, -1)).ravel()
        costs = -np.log(smooth / (counts.sum() or 1) + _FLOOR / _SIDE**3)
        return costs, float(costs @ counts)

    def contrast(self, foreground: Reals, background: Reals) -> tuple[Reals, float]:
        """Each bin's cost of being foreground rather than background; and the cost of both fits."""
        (first, first_total), (second, second_total) = self.fit(foreground), self.fit(background)
        return (first - second).clip(-_MAX_ODDS, _MAX_ODDS), first_total + second_total
