"""The pixel grid: neighbours, the cost of parting them, and cuts over some of the pixels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from densegcrf.core.maxflow import min_cut

Photo = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Reals = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]

_STEPS = ((0, 1), (1, -1), (1, 0), (1, 1))  # With their opposites, the 8 neighbours.
_STRIP = 1 << 16  # Pixels that are differenced at a time, to stay in the cache.


def _pairs(array: NDArray[Any], dy: int, dx: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Two views, the second of each pixel's neighbour at (dy, dx)."""
    height, width = array.shape[:2]
    left, right = max(-dx, 0), max(dx, 0)
    return array[: height - dy, left : width - right], array[dy:, right : width - left]


def contrast(image: Photo) -> float:
    """Beta: twice the mean squared difference between neighbours."""
    total, count = 0.0, 0
    rows = max(_STRIP // image.shape[1], 1)
    for top in range(0, len(image), rows):
        strip = image[top : top + rows + 1].astype(np.int32)
        for dy, dx in _STEPS:
            steps = np.subtract(*_pairs(strip[: rows + dy], dy, dx))
            total += int(np.square(steps, out=steps).sum())
            count += steps.size // 3
    return 2 * total / count if total else 1.0


def dilate(mask: Mask, radius: int) -> Mask:
    """The pixels within `radius` of the mask, both across and down."""
    mask = mask.copy()
    for lines in (mask, mask.T):
        for _ in range(radius):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
    return mask


class Smoothness(NamedTuple):
    """Parting two neighbours costs (flat + edge exp(-|z_p - z_q|^2 / beta)) / distance."""

    beta: float
    flat: float = 1.0
    edge: float = 10.0

    def weights(self, image: Photo, first: Integers, second: Integers, distance: float) -> Reals:
        """Of pairs of pixels, by their flat indices."""
        colours = image.reshape(-1, 3)
        steps = colours.take(first, 0).astype(np.int32) - colours.take(second, 0)
        squares: Reals = np.einsum("ij,ij->i", steps, steps) / self.beta
        return (self.flat + self.edge * np.exp(-squares)) / distance

    def boundary(self, image: Photo, mask: Mask) -> float:
        """The cost of the mask's outline."""
        total, width = 0.0, mask.shape[1]
        for dy, dx in _STEPS:
            parted = np.not_equal(*_pairs(mask, dy, dx))
            y, x = np.divmod(np.flatnonzero(parted), max(parted.shape[1], 1))
            first = y * width + x + max(-dx, 0)
            total += self.weights(image, first, first + dy * width + dx, np.hypot(dy, dx)).sum()
        return float(total)


class Grid:
    """The graph of the pixels that are in `upper` and not in `lower`; the others' labels are fixed.

    Attributes:
        pixels: Each node's flat index in the image.
        tails, heads, weights: The edges between nodes.
        unary: What fixed neighbours add to each node's cost of being foreground.
        flow: That of the last cut, from which the next starts.
    """

    def __init__(self, image: Photo, lower: Mask, upper: Mask, smoothness: Smoothness) -> None:
        self._lower = lower
        height, width = lower.shape
        self.pixels = np.flatnonzero(upper & ~lower)
        y, x = np.divmod(self.pixels, width)
        # A node's number, or a fixed label: -1 for foreground, -2 for background.
        numbers = lower.ravel().astype(np.int32) - 2
        numbers[self.pixels] = np.arange(len(self.pixels))
        self.unary = np.zeros(len(self.pixels))
        edges = []
        for sign in (1, -1):
            for dy, dx in sign * np.array(_STEPS):
                inside = (x != (width - 1 if dx > 0 else 0)) | (dx == 0)
                inside &= (y != (height - 1 if dy > 0 else 0)) | (dy == 0)
                step = dy * width + dx
                others = numbers.take(self.pixels + step, mode="clip")
                tails = np.flatnonzero(inside if sign > 0 else inside & (others < 0))
                first, heads = self.pixels[tails], others[tails]
                weights = smoothness.weights(image, first, first + step, np.hypot(dy, dx))
                fixed = heads < 0
                self.unary[tails[fixed]] += np.where(heads[fixed] == -1, -1, 1) * weights[fixed]
                edges.append((tails[~fixed].astype(np.int32), heads[~fixed], weights[~fixed]))
        self.tails, self.heads, self.weights = map(np.concatenate, zip(*edges))
        self.flow = np.zeros(len(self.tails), np.int64)

    def cut(self, unary: Reals) -> Mask:
        """The nodes' best labels, given each one's cost of being foreground."""
        return min_cut(self.unary + unary, self.tails, self.heads, self.weights, flow=self.flow)

    def boundary(self, labels: Mask) -> float:
        """The cost of the outline, less that of `lower`'s."""
        parted = labels.take(self.tails) != labels.take(self.heads)
        return float(self.weights[parted].sum() + self.unary[labels].sum())

    def mask(self, labels: Mask) -> Mask:
        mask = self._lower.copy()
        mask.ravel()[self.pixels] = labels
        return mask
