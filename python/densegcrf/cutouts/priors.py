"""What a pixel's position says, as its cost of being foreground."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from densegcrf.cutouts.grid import Mask, Photo, Reals
    from densegcrf.cutouts.hints import Box, Hints

_SLOPE = 1.5
_NEUTRAL = 0.55  # The distance from the centre at which position says nothing; the sides are at 1.
_EXT=0.
_POWER=3
_STROKE = 3.0
_REACH = 30.
_STEP=.1


def offsets(box: Box, shape: tuple[int, ...]) -> tuple[Reals, Reals]:
    """Each row's and each column's distance from the box's centre; its sides are at 1."""
    box=box._replace(x1=box.x1-_EXT*box.shape[1]*(box.x1==0),y1=box.y1-_EXT*box.shape[0]*(box.y1==0),x2=box.x2+_EXT*box.shape[1]*(box.x2==shape[1]),y2=box.y2+_EXT*box.shape[0]*(box.y2==shape[0]))
    y = abs(2 * np.arange(shape[0]) + 1 - box.y1 - box.y2) / box.shape[0]
    x = abs(2 * np.arange(shape[1]) + 1 - box.x1 - box.x2) / box.shape[1]
    return y[:, None], x


def from_box(box: Box, shape: tuple[int, ...]) -> Reals:
    """Objects tend to fill the middle of their box, and not its corners."""
    y, x = offsets(box, shape)
    return _SLOPE * ((y**_POWER + x**_POWER) ** (1 / _POWER) - _NEUTRAL)


def from_strokes(image: Photo, hints: Hints, boxed: bool) -> Reals:
    """A pixel tends to belong with the stroke that it can reach with the least change of colour."""
    # Slow to import, and only strokes need it.
    from scipy.sparse import csgraph, csr_matrix

    numbers = np.arange(hints.inside.size).reshape(hints.inside.shape)
    tails = np.concatenate([numbers[:, :-1], numbers[:-1]], axis=None)
    heads = np.concatenate([numbers[:, 1:], numbers[1:]], axis=None)
    colours = image.reshape(-1, 3).astype(float)
    steps = np.linalg.norm(colours[tails] - colours[heads], axis=1)
    lengths = np.maximum(steps - np.median(steps), 0) / (steps.mean() or 1) + _STEP
    graph = csr_matrix((lengths, (tails, heads)), (numbers.size,) * 2)

    def distance(strokes: Mask) -> Reals:
        found = csgraph.dijkstra(graph, False, numbers[strokes], min_only=True)
        # In a box, strokes are corrections, and mustn't decide for places far from them.
        return np.minimum(found, _REACH if boxed else lengths.sum()).reshape(numbers.shape)

    foreground, background = distance(hints.foreground), distance(hints.background)
    return _STROKE * (foreground - background) / (foreground + background)
