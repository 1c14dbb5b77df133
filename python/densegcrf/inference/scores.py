"""From a net's scores to labels, probabilities and saliency maps at the photo's own size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Iterator, NamedTuple

import numpy as np

from densegcrf.errors import InputError
from densegcrf.inference.postprocess import MAX_SCORES, DenseCRF
from densegcrf.recipes import STRIDE

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Scores(NamedTuple):
    """Both streams' scores for an image of `size`: L x h x w, with (i, j) at pixel (8i, 8j)."""

    unary: NDArray[np.float32]
    crf: NDArray[np.float32]
    size: tuple[int, int]

    def planes(self, unary: bool = False) -> Iterator[NDArray[np.float32]]:
        """Each class's scores, interpolated bilinearly to H x W."""
        return (enlarged(plane, self.size) for plane in (self.unary if unary else self.crf))

    def labels(self, unary: bool = False) -> NDArray[np.uint8]:
        """The best class of each pixel."""
        labels = np.zeros(self.size, np.uint8)
        best = np.full(self.size, -np.inf, np.float32)
        for label, plane in enumerate(self.planes(unary)):
            np.copyto(labels, label, where=plane > best, casting="unsafe")
            np.maximum(best, plane, out=best)
        return labels

    def probabilities(self, unary: bool = False) -> NDArray[np.float32]:
        """L x H x W."""
        values = np.stack(list(self.planes(unary)))
        values -= values.max(0)
        np.exp(values, out=values)
        values /= values.sum(0)
        return values


@dataclass(frozen=True)
class Method:
    """Which of a net's scores to take, and how to post-process them."""

    unary: bool = False
    dense_crf: DenseCRF | None = None

    def probabilities(self, image: NDArray[np.uint8], scores: Scores) -> NDArray[np.float32]:
        if self.dense_crf is None:
            return scores.probabilities(self.unary)
        if len(scores.crf) * image[..., 0].size > MAX_SCORES:
            raise InputError(
                f"the dense CRF takes {MAX_SCORES / len(scores.crf) / 1e6:.0f} megapixels with "
                "these classes. Scale the image down, or leave out --dense-crf."
            )
        return self.dense_crf(image, np.stack(list(scores.planes(self.unary))))

    def labels(self, image: NDArray[np.uint8], scores: Scores) -> NDArray[np.uint8]:
        if self.dense_crf is None:
            return scores.labels(self.unary)
        return best_labels(self.probabilities(image, scores))


def best_labels(probabilities: NDArray[np.float32]) -> NDArray[np.uint8]:
    return np.asarray(probabilities.argmax(0), np.uint8)


def saliency_map(probabilities: NDArray[np.float32]) -> NDArray[np.uint8]:
    """The chance of not being background, from 0 to 255."""
    return np.asarray(np.rint(255 * (1 - probabilities[0])), np.uint8)


def enlarged(plane: NDArray[np.float32], size: tuple[int, int]) -> NDArray[np.float32]:
    return _upsample_rows(_upsample_rows(plane.T, size[1]).T, size[0])


def _upsample_rows(plane: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    steps = np.diff(plane, axis=0, append=plane[-1:])
    weights = np.arange(STRIDE, dtype=np.float32)[:, None] / STRIDE
    rows = plane[:, None] + weights * steps[:, None]
    return np.asarray(rows.reshape(-1, plane.shape[1])[:count], np.float32)
