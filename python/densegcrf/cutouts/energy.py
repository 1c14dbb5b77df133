"""The joint energy of a mask and its two colour histograms, with the histograms minimised out.

With n pixels, m of them foreground, and n_k and m_k those in colour bin k:

    E = h(m, n) - sum_k h(m_k, n_k) + the cost of the outline
    h(m, n) = m ln m + (n - m) ln(n - m)

See Vicente, Kolmogorov and Rother, "Joint optimization of segmentation and appearance models"
(ICCV 2009).
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from densegcrf.cutouts.grid import Grid, Integers, Mask, Photo, Reals, Smoothness, contrast

BINS = 16**3


def split(part: ArrayLike, whole: ArrayLike) -> Reals:
    """h, which is convex in `part`."""
    sizes = np.array(np.broadcast_arrays(part, np.subtract(whole, part)), float)
    terms: Reals = (sizes * np.log(np.maximum(sizes, 1))).sum(axis=0)
    return terms


def histogram(bins: Integers) -> Integers:
    return np.bincount(bins.ravel(), minlength=BINS)


class Energy:
    """E for one image, in nats."""

    def __init__(self, image: Photo) -> None:
        self.image = image
        self.smoothness = Smoothness(contrast(image))
        red, green, blue = np.moveaxis(image, 2, 0)
        self.bins = (red >> 4).astype(np.uint16) << 8 | green & 0xF0 | blue >> 4
        self.totals = histogram(self.bins)

    def appearance(self, counts: Integers) -> float:
        """Both terms in h, given the foreground's histogram."""
        return float(split(counts.sum(), self.bins.size) - split(counts, self.totals).sum())

    def __call__(self, mask: Mask) -> float:
        outline = self.smoothness.boundary(self.image, mask)
        return self.appearance(histogram(self.bins[mask])) + outline


class Subproblem:
    """E over the masks that hold `lower` and lie within `upper`. Labels are the grid's nodes'."""

    def __init__(self, energy: Energy, lower: Mask, upper: Mask) -> None:
        self.energy, self.lower, self.upper = energy, lower, upper
        self.grid = Grid(energy.image, lower, upper, energy.smoothness)
        self.bins = energy.bins.ravel()[self.grid.pixels].astype(np.intp)
        self.fixed = histogram(energy.bins[lower])
        self._fixed_outline = energy.smoothness.boundary(energy.image, lower)

    def counts(self, labels: Mask) -> Integers:
        """The foreground's histogram."""
        return self.fixed + histogram(self.bins[labels])

    def outline(self, labels: Mask) -> float:
        return self._fixed_outline + self.grid.boundary(labels)

    def __call__(self, labels: Mask) -> float:
        return self.energy.appearance(self.counts(labels)) + self.outline(labels)
