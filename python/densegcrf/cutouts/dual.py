"""Dual decomposition: a lower bound on the energy, and a proof of optimality where there is one.

E(x) = E1(x) + h(|x|), with E1 submodular and h convex. For every s, the least E is at least

    Phi(s) = min over x of [E1(x) - s |x|]  +  min over m of [h(m) + s m].

Phi is concave. As s rises, the first minimiser grows and the second shrinks, and Phi is greatest
where they cross. The minimisers are nested, so each one found fixes pixels for the rest of the
search. If both terms choose the same area, that mask is a global optimum.
"""

from __future__ import annotations

import numpy as np

from densegcrf.cutouts import em
from densegcrf.cutouts.chords import Chords
from densegcrf.cutouts.energy import Subproblem, histogram, split
from densegcrf.cutouts.grid import Mask
from densegcrf.cutouts.progress import Progress

# The limits are on work and not on time, so that the result doesn't depend on the machine.
_MAX_CUTS = 200
_MAX_EDGES = 30_000_000
_OFFSETS = (1, 0.5, 0, -0.5, -1)
_TOLERANCE = 1e-7  # In nats for each pixel. A smaller gap is put down to rounding.


def solve(problem: Subproblem, progress: Progress) -> None:
    """Raises the bound, and lowers the energy from the mask that `progress` holds."""

    def polish(mask: Mask) -> None:
        if mask.any() and not _closed(progress):
            em.descend(problem, progress, (mask, ~mask), _OFFSETS)

    polish(progress.mask)
    for mask in _Ascent(problem, progress).run():
        polish(mask)


def proves(progress: Progress, energy: float) -> bool:
    """Whether the bound shows that no mask has less than this energy."""
    bound = progress.lower_bound
    return bound is not None and energy - bound <= _TOLERANCE * progress.mask.size


def _closed(progress: Progress) -> bool:
    return proves(progress, min(progress.energy, progress.empty_energy))


class _Ascent:
    """Maximises Phi. `_between` is the problem between the two closest minimisers so far."""

    def __init__(self, problem: Subproblem, progress: Progress) -> None:
        self._between, self._progress, self._energy = problem, progress, problem.energy
        self._areas = np.arange(problem.lower.sum(), problem.upper.sum() + 1)
        self._h = split(self._areas, problem.lower.size)
        self._error = 0.0  # From rounding, in the minimisers that have fixed pixels.
        self._cuts = 0
        self._seen = [histogram(self._energy.bins[progress.mask])]

    def run(self) -> list[Mask]:
        """Returns the masks on either side of the crossing."""
        # Only this s can prove the best mask so far optimal.
        area, pixels = self._progress.mask.sum(), self._progress.mask.size
        s, model = float(np.log((pixels - area) / area)), np.inf
        while (found := self._minimise(s)) is not None:
            mask, value = found
            wanted = self._areas[np.argmin(self._h + s * self._areas)]
            if mask.sum() == wanted or value >= model - _TOLERANCE * pixels:
                break
            lower, upper = self._between.lower, self._between.upper
            lower, upper = (mask, upper) if mask.sum() < wanted else (lower, mask)
            self._between = Subproblem(self._energy, lower, upper)
            if not self._between.bins.size:
                break
            s, model = self._next()
        return [self._between.lower, self._between.upper]

    def _next(self) -> tuple[float, float]:
        """The best s if the two masks were the only ones, and their least E1 - s |x| there."""
        problem = self._between
        ends = [np.full(len(problem.bins), label) for label in (False, True)]
        areas = np.array([problem.lower.sum(), problem.upper.sum()])
        low, high = areas - self._areas[0]
        e1 = np.array([problem(labels) for labels in ends]) - self._h[[low, high]]
        s = (e1[1] - e1[0]) / (high - low)
        s = np.clip(s, self._h[high - 1] - self._h[high], self._h[low] - self._h[low + 1])
        return float(s), float((e1 - s * areas).min())

    def _minimise(self, s: float) -> tuple[Mask, float] | None:
        """The minimiser of E1 - s |x| and its value, or None if the search is over."""
        problem, chords = self._between, Chords(self._between)
        second_term = float((self._h + s * self._areas).min())
        for counts in self._seen:
            chords.add_knots(counts)
        while self._cuts < _MAX_CUTS and chords.edges <= _MAX_EDGES:
            self._cuts += 1
            labels, value, error = chords.cut(s)
            mask = problem.grid.mask(labels)
            self._progress.record(mask, problem(labels), value + second_term - self._error - error)
            if _closed(self._progress):
                break
            if not chords.add_knots(problem.counts(labels)):
                self._error += error
                self._seen.append(problem.counts(labels))
                return mask, value
        return None
