"""Minimises the submodular part of the energy, E1(x) - s |x|, by minimum cuts.

E1 is the outline's cost plus a concave function of each bin's foreground count. The chords between
some knots lie below that function, and equal

    a line + the sum over the inner knots a of c_a min(count, a),    with each c_a >= 0.

Each such minimum is one extra node, joined to the bin's pixels. Every count as a knot would take
far too many edges, so a count becomes one only when a cut lands on it. Each cut is a lower bound,
and the first that lands on knots alone is the exact minimum.
"""

from __future__ import annotations

import numpy as np

from densegcrf.core.maxflow import RESOLUTION, min_cut
from densegcrf.cutouts.energy import BINS, Subproblem, histogram, split
from densegcrf.cutouts.grid import Integers, Mask


class Chords:
    """A problem's graph with its inner knots. Those are only added, so edges keep their flow."""

    def __init__(self, problem: Subproblem) -> None:
        self._problem, grid = problem, problem.grid
        self._sizes = histogram(problem.bins)
        self._members = np.argsort(problem.bins, kind="stable").astype(np.int32)
        self._starts = np.cumsum(self._sizes) - self._sizes
        # Each inner knot's bin, and its count of foreground nodes.
        self._bins = self._counts = np.zeros(0, np.int64)
        self._tails, self._heads, self._flow = grid.tails, grid.heads, grid.flow.copy()

    @property
    def edges(self) -> int:
        return len(self._flow)

    def add_knots(self, foreground: Integers) -> bool:
        """Makes the chords exact for a mask with this histogram. Returns whether they weren't."""
        counts = foreground - self._problem.fixed
        new = (counts > 0) & (counts < self._sizes)
        new[self._bins[self._counts == counts[self._bins]]] = False
        bins = np.flatnonzero(new)
        sizes = self._sizes[bins]
        first_node = len(self._members) + len(self._bins)
        places = np.arange(sizes.sum()) + np.repeat(
            self._starts[bins] - sizes.cumsum() + sizes, sizes
        )
        nodes = np.arange(first_node, first_node + len(bins), dtype=np.int32)
        self._tails = np.concatenate([self._tails, self._members[places]])
        self._heads = np.concatenate([self._heads, np.repeat(nodes, sizes)])
        self._flow = np.concatenate([self._flow, np.zeros(len(places), np.int64)])
        self._bins = np.concatenate([self._bins, bins])
        self._counts = np.concatenate([self._counts, counts[bins]])
        return bool(new.any())

    def cut(self, s: float) -> tuple[Mask, float, float]:
        """The labels that minimise the chords' E1 - s |x|, its value, and that value's error."""
        problem, grid = self._problem, self._problem.grid
        # Every knot in order: for each bin in use, 0, the inner ones and the bin's size.
        used = np.flatnonzero(self._sizes)
        bins = np.concatenate([self._bins, used, used])
        counts = np.concatenate([self._counts, np.zeros_like(used), self._sizes[used]])
        order = np.lexsort((counts, bins))
        bins, counts, places = bins[order], counts[order], np.argsort(order)
        values = -split(problem.fixed[bins] + counts, problem.energy.totals[bins])
        slopes = np.diff(values) / np.diff(counts)  # Those from one bin to the next go unused.
        inner = places[: len(self._bins)]
        bends = np.maximum(slopes[inner - 1] - slopes[inner], 0)
        last_slopes = np.zeros(BINS)
        last_slopes[used] = slopes[places[len(places) - len(used) :] - 1]

        unary = np.concatenate([grid.unary + last_slopes[problem.bins] - s, bends * self._counts])
        forward = np.concatenate([grid.weights, np.repeat(bends, self._sizes[self._bins])])
        backward = np.zeros_like(forward)
        backward[: len(grid.weights)] = grid.weights
        labels = min_cut(unary, self._tails, self._heads, forward, backward, self._flow)
        labels = labels[: len(grid.pixels)]

        chosen = histogram(problem.bins[labels])
        chords = (last_slopes * chosen).sum()
        chords += (bends * np.minimum(chosen[self._bins], self._counts)).sum()
        chords -= split(problem.fixed, problem.energy.totals).sum()
        value = problem.outline(labels) + chords - s * (problem.fixed.sum() + chosen.sum())
        # Rounding moves this cut's cost, and the true minimum's, by half a unit for each term.
        return labels, float(value), RESOLUTION * (len(unary) + self.edges)
