"""From a net's scores to labels and probabilities at the photo's own size."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Iterable, Iterator, NamedTuple

import numpy as np
from numpy.typing import NDArray

from densegcrf.inference.postprocess import Postprocess
from densegcrf.recipes import STRIDE


class Scores(NamedTuple):
    """Both streams' scores for an image of `size`: L x h x w, with (i, j) at pixel (8i, 8j).

    They may also be L x H x W already.
    """

    unary: NDArray[np.float32]
    crf: NDArray[np.float32]
    size: tuple[int, int]

    def planes(self, unary: bool = False) -> Iterator[NDArray[np.float32]]:
        """Each class's scores, interpolated bilinearly to H x W."""
        return (enlarged(plane, self.size) for plane in (self.unary if unary else self.crf))

    def labels(self, unary: bool = False) -> NDArray[np.uint8]:
        """The best class of each pixel."""
        return best_labels(self.planes(unary), self.size)

    def probabilities(self, unary: bool = False) -> NDArray[np.float32]:
        """L x H x W."""
        from scipy.special import softmax

        values = np.stack(list(self.planes(unary)))
        for band in np.array_split(values, -(-values.size >> 22), axis=1):  # To spare memory.
            band[...] = softmax(band, 0) if band.size else 0
        return values


@dataclass(frozen=True)
class Method:
    """Which of a net's scores to take, and how to post-process them."""

    unary: bool = False
    postprocess: Postprocess | None = None

    def __call__(self, image: NDArray[np.uint8], scores: Scores) -> Labelling:
        return Labelling(self, image, scores)


@dataclass
class Labelling:
    """What a method makes of one image's scores. Each result is computed once, if it is used."""

    method: Method
    image: NDArray[np.uint8]
    scores: Scores

    @functools.cached_property
    def probabilities(self) -> NDArray[np.float32]:
        unary, postprocess = self.method.unary, self.method.postprocess
        if postprocess is None:
            return self.scores.probabilities(unary)
        return postprocess.probabilities(self.image, self.scores, unary)

    @functools.cached_property
    def labels(self) -> NDArray[np.uint8]:
        if self.method.postprocess is None:
            return self.scores.labels(self.method.unary)
        return best_labels(self.probabilities, self.scores.size)


def best_labels(planes: Iterable[NDArray[np.float32]], size: tuple[int, ...]) -> NDArray[np.uint8]:
    """An argmax that holds one plane at a time."""
    labels = np.zeros(size, np.uint8)
    best = np.full(size, -np.inf, np.float32)
    for label, plane in enumerate(planes):
        np.copyto(labels, label, where=plane > best, casting="unsafe")
        np.maximum(best, plane, out=best)
    return labels


def enlarged(plane: NDArray[np.float32], size: tuple[int, int]) -> NDArray[np.float32]:
    if plane.shape == size:
        return plane
    return _upsample_rows(_upsample_rows(plane.T, size[1]).T, size[0])


def _upsample_rows(plane: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    steps = np.diff(plane, axis=0, append=plane[-1:])
    weights = np.arange(STRIDE, dtype=np.float32)[:, None] / STRIDE
    rows = plane[:, None] + weights * steps[:, None]
    return np.asarray(rows.reshape(-1, plane.shape[1])[:count], np.float32)
