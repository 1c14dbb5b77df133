"""The default method: joint optimisation with a prior on position, from coarse to fine.

On a small copy of the box and its surroundings, it lowers

    the colours' cost under two smoothed histograms + the prior + the outline's cost.

Soft labels give the first histograms. Each round then cuts at several constant offsets, fits
histograms to each cut, and goes on from the one of least total cost.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from densegcrf.cutouts import priors, pyramid
from densegcrf.cutouts.colours import Colours
from densegcrf.cutouts.grid import Grid, Smoothness, contrast
from densegcrf.cutouts.hints import Hints

if TYPE_CHECKING:
    from densegcrf.cutouts.grid import Mask, Photo, Reals

_SIDE = 110  # The small copy of the box has about this many pixels, squared.
_MARGIN = 0.3  # The surroundings' width, as a share of the box's side.
_NEAR, _FAR = 0.2, 0.1  # Beyond the box, a pixel's weight falls over _NEAR half-sides, to _FAR.
_SOFT_ROUNDS, _ROUNDS = 4, 4
_OFFSETS = (0.7, 0, -0.7)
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
        mask[window] = pyramid.enlarge(image, hints, small, _search(small, known, boxed))
    return mask


def _search(image: Photo, hints: Hints, boxed: bool) -> Mask:
    box, upper = hints.extent, hints.upper
    # An outline grows with the side and all else with the area, so a small box needs a lighter one.
    weight = min(math.sqrt(box.area) / _SIDE, 1)
    smoothness = Smoothness(_BETA * contrast(image), _FLAT * weight, _EDGE * weight)
    grid = Grid(image, hints.foreground, upper, smoothness)
    prior = priors.position(hints, boxed).ravel()[grid.pixels]

    colours = Colours(image)
    bins = colours.bins(image)[grid.pixels]
    beyond = (np.maximum(*priors.offsets(box, upper.shape)) - 1).clip(0)
    outside = (_FAR + np.exp(-beyond / _NEAR)) * ~upper

    def fit(share: Reals | Mask, rest_counts: bool = True) -> tuple[Reals, float]:
        """The nodes' costs under histograms fitted to their shares of foreground; and the total."""
        foreground, background = hints.foreground.astype(float), outside.copy()
        foreground.ravel()[grid.pixels] = share
        background.ravel()[grid.pixels] = (1.0 - share) * rest_counts
        costs, total = colours.compare(foreground, background)
        return costs[bins] + prior, total + (prior * share).sum()

    if boxed:
        # At first the box's middle stands for the object, and only its outside for the background.
        unary, _ = fit(1 / (1 + np.exp(7 * prior - 1)), rest_counts=not outside.any())
        for _ in range(_SOFT_ROUNDS):
            unary, _ = fit(1 / (1 + np.exp(unary)))
    else:
        unary, _ = fit(np.zeros_like(prior))
    best, least = np.zeros(len(prior), bool), math.inf
    for _ in range(_ROUNDS):
        before = least
        for labels in [grid.cut(unary + offset) for offset in _OFFSETS]:
            costs, total = fit(labels)
            total += grid.boundary(labels)
            if total < least and (labels.any() or hints.foreground.any()):
                best, least, unary = labels, total, costs
        if least == before:
            break
    return grid.mask(best)
