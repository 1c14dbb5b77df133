"""Histogram EM: fit both histograms to the mask, cut, and repeat while the energy falls."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from densegcrf.cutouts.energy import Subproblem, histogram
from densegcrf.cutouts.grid import Mask
from densegcrf.cutouts.progress import Progress

_MAX_ROUNDS = 50
_FLOOR = 1e-3  # The count of an empty bin.


def descend(
    problem: Subproblem,
    progress: Progress,
    seeds: tuple[Mask, Mask],
    offsets: Sequence[float] = (0,),
) -> None:
    """Descends from the histograms of `seeds`, the foreground's and the background's.

    Each round cuts once for each of `offsets`, a constant added to every pixel's cost, and goes on
    from the best. Offsets other than 0 step out of many of EM's local minima (Tang, Ben Ayed and
    Boykov, "Pseudo-bound optimization for binary energies", ECCV 2014).
    """
    counts, least = [histogram(problem.energy.bins[seed]) for seed in seeds], np.inf
    for _ in range(_MAX_ROUNDS):
        floored = np.maximum(counts, _FLOOR)
        costs = -np.log(floored / floored.sum(axis=1, keepdims=True))
        unary, before = (costs[0] - costs[1])[problem.bins], least
        for offset in offsets:
            labels = problem.grid.cut(unary + offset)
            energy, mask = problem(labels), problem.grid.mask(labels)
            progress.record(mask, energy)
            if energy < least and mask.any():
                least, foreground = energy, problem.counts(labels)
                counts = [foreground, problem.energy.totals - foreground]
        if least == before:
            return
