"""The default method: joint optimisation with a prior on position, from coarse to fine.

On a small copy of the box and its surroundings, it lowers

    the colours' cost under two smoothed histograms + the prior + the outline's cost.

Soft labels give the first histograms. Each round then cuts at several constant offsets, fits
histograms to each cut, and goes on from the one of least total cost.
"""

from __future__ import annotations

import math

import numpy as np

from densegcrf.cutouts import priors, pyramid
from densegcrf.cutouts.colours import Colours
from densegcrf.cutouts.grid import Grid, Mask, Photo, Reals, Smoothness, contrast
from densegcrf.cutouts.hints import Hints

_SIDE = 110  # The small copy of the box has about this many pixels, squared.
_MARGIN = 0.3  # The surroundings' width, as a share of the box's side.
_NEAR, _FAR = 0.2, 0.1  # Beyond the box, a pixel's weight falls over _NEAR half-sides, to _FAR.
_SOFT_ROUNDS, _ROUNDS = 4, 4
_OFFSETS = (0.7, 0, -0.7)
_CAUTION = 1.5  # Added to every cost in the search for a small object.
_FLAT, _EDGE, _BETA = 0.5, 10.0, 0.4


def solve(image: Photo, hints: Hints, boxed: bool) -> Mask:
    """The mask, which is empty if nothing stands out."""
    box = hints.extent
    side = math.sqrt(box.area)
    window = box.grown(math.ceil(_MARGIN * side), image.shape).slices
    mask = np.zeros(image.shape[:2], bool)
    image, hints = np.ascontiguousarray(image[window]), Hints(*(part[window] for part in hints))
    small, known = pyramid.shrink(image, hints, _SIDE / side)
    if known.upper.any():
        mask[window] = pyramid.enlarge(image, hints, small, _Search(small, known, boxed).run())
    return mask


class _Search:
    """Labels, shares and costs are those of the grid's nodes."""

    def __init__(self, image: Photo, hints: Hints, boxed: bool) -> None:
        self._hints, self._boxed = hints, boxed
        box, upper = hints.extent, hints.upper
        # An outline grows with the side and all else with the area, so a small box lightens it.
        weight = min(math.sqrt(box.area) / _SIDE, 1)
        smoothness = Smoothness(_BETA * contrast(image), _FLAT * weight, _EDGE * weight)
        self._grid = Grid(image, hints.foreground, upper, smoothness)
        self._prior = priors.position(hints, boxed).ravel()[self._grid.pixels]
        self._colours = Colours(image)
        self._bins = self._colours.bins(image)[self._grid.pixels]
        beyond = (np.maximum(*priors.offsets(box, upper.shape)) - 1).clip(0)
        self._outside = (_FAR + np.exp(-beyond / _NEAR)) * ~upper

    def run(self) -> Mask:
        none = np.zeros(len(self._prior), bool)
        bare_costs, bare_total = self._fit(none)
        labels, total = self._descend(self._box_costs() if self._boxed else bare_costs)
        if total >= bare_total and not self._hints.foreground.any():
            # That mask is the prior's doing. The object may be too small to have been noticed.
            labels, total = self._descend(self._fit(~none)[0] + _CAUTION)
            labels = labels if total < bare_total else none
        return self._grid.mask(labels)

    def _box_costs(self) -> Reals:
        """At first the box's middle stands for the object, and only its outside for the rest."""
        middle = 1 / (1 + np.exp(7 * self._prior - 1))
        costs, _ = self._fit(middle, rest_counts=not self._outside.any())
        for _ in range(_SOFT_ROUNDS):
            costs, _ = self._fit(1 / (1 + np.exp(costs)))
        return costs

    def _descend(self, costs: Reals) -> tuple[Mask, float]:
        """The best labels that give a mask, and their total cost."""
        best, least = np.zeros(len(costs), bool), math.inf
        for _ in range(_ROUNDS):
            before = least
            for labels in [self._grid.cut(costs + offset) for offset in _OFFSETS]:
                refitted, total = self._fit(labels)
                total += self._grid.boundary(labels)
                if total < least and (labels.any() or self._hints.foreground.any()):
                    best, least, costs = labels, total, refitted
            if least == before:
                break
        return best, least

    def _fit(self, share: Reals | Mask, rest_counts: bool = True) -> tuple[Reals, float]:
        """The costs under histograms fitted to each node's share of foreground; and the total."""
        foreground, background = self._hints.foreground.astype(float), self._outside.copy()
        foreground.ravel()[self._grid.pixels] = share
        background.ravel()[self._grid.pixels] = (1.0 - share) * rest_counts
        costs, total = self._colours.compare(foreground, background)
        return costs[self._bins] + self._prior, total + (self._prior * share).sum()
