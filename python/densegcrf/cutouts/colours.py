"""Smoothed colour histograms, which also speak for colours near those that they have seen."""

from __future__ import annotations

import numpy as np

from densegcrf.cutouts.grid import Integers, Photo, Reals

_SIDE = 12  # Bins on each axis.
_NARROWEST = (3, 2, 4)  # A bin's least width on each axis.
_BLUR = 0.4  # In bins.
_FLOOR = 0.05  # The share of each histogram that is spread over all colours.
_MAX_ODDS = 5.0  # The most that one pixel's colour can count for, in nats.


def _axes(colours: Photo) -> Integers:
    """3 x N: brightness, red against blue, and green against both."""
    red, green, blue = colours.reshape(-1, 3).T.astype(np.int16, order="C")
    return np.stack([red + green + blue, red - blue, 2 * green - red - blue])


class Colours:
    """Bins that span the colours of one photo, so that faint differences count in a dull one."""

    def __init__(self, photo: Photo) -> None:
        values = _axes(photo)
        self._least = values.min(axis=1, keepdims=True)
        self._width = np.maximum((np.ptp(values, axis=1) + 1) / _SIDE, _NARROWEST)[:, None]
        steps = np.arange(_SIDE)
        blur = np.exp(-0.5 * ((steps[:, None] - steps) / _BLUR) ** 2)
        self._blur = blur / blur.sum(axis=0)
        self._bins = self.bins(photo)

    def bins(self, colours: Photo) -> Integers:
        places = (_axes(colours) - self._least) / self._width
        first, second, third = places.clip(0, _SIDE - 1).astype(np.intp)
        return np.asarray((first * _SIDE + second) * _SIDE + third)

    def _fit(self, weights: Reals) -> tuple[Reals, float]:
        """Each bin's cost, given a weight for each of the photo's pixels; and their total cost."""
        counts = np.bincount(self._bins, weights.ravel(), _SIDE**3)
        smooth = self._blur @ counts.reshape(_SIDE, _SIDE, _SIDE) @ self._blur.T
        smooth = (self._blur @ smooth.reshape(_SIDE, -1)).ravel()
        costs = -np.log(smooth / (counts.sum() or 1) + _FLOOR / _SIDE**3)
        return costs, float(costs @ counts)

    def compare(self, foreground: Reals, background: Reals) -> tuple[Reals, float]:
        """Each bin's cost of being foreground rather than background; and the cost of both fits."""
        first, second = self._fit(foreground), self._fit(background)
        return (first[0] - second[0]).clip(-_MAX_ODDS, _MAX_ODDS), first[1] + second[1]
