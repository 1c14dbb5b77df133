"""Histogram EM: fit both histograms to the mask, cut, and repeat while the energy falls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

import numpy as np

if TYPE_CHECKING:
    from densegcrf.cutouts.energy import Problem
    from densegcrf.cutouts.grid import Mask
    from densegcrf.cutouts.progress import Progress

_MAX_ROUNDS = 50
_FLOOR = 1e-3  # The count of an empty bin.


def descend(
    problem: Problem, start: Mask, progress: Progress, offsets: Sequence[float] = (0,)
) -> None:
    """Descends from the mask `start`.

    Each round cuts once for each of `offsets`, a constant added to every pixel's cost, and goes on
    from the best. Offsets other than 0 step out of many of EM's local minima (Tang, Ben Ayed and
    Boykov, "Pseudo-bound optimization for binary energies", ECCV 2014).
    """
    labels = start.ravel()[problem.grid.pixels]
    energy = problem(labels)
    for _ in range(_MAX_ROUNDS):
        counts = problem.counts(labels)
        sides = np.maximum([counts, problem.energy.totals - counts], _FLOOR)
        costs = -np.log(sides / sides.sum(axis=1, keepdims=True))
        unary = (costs[0] - costs[1])[problem.bins]
        before = energy
        for offset in offsets:
            cut = problem.grid.cut(unary + offset)
            value, mask = problem(cut), problem.grid.mask(cut)
            progress.record(mask, value)
            if value < energy and mask.any():
                labels, energy = cut, value
        if energy == before:
            return
