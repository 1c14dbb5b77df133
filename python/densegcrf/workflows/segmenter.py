"""A trained run, loaded to label images."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from densegcrf.data.samples import net_input
from densegcrf.errors import InputError
from densegcrf.recipes import STRIDE
from densegcrf.runtime.pycaffe import quiet_caffe
from densegcrf.training.run import Run

if TYPE_CHECKING:
    from numpy.typing import NDArray

caffe = quiet_caffe()
# Stock layers' scratch buffers (im2col, and BatchNorm's and Scale's copies) make a forward pass
# take up to this many times the memory of its blobs.
_MEMORY_PER_BLOB_BYTE = 6


class Scores(NamedTuple):
    """Both streams' scores for an image of `size`: L x h x w, with (i, j) at pixel (8i, 8j)."""

    unary: NDArray[np.float32]
    crf: NDArray[np.float32]
    size: tuple[int, int]

    def labels(self, unary: bool = False) -> NDArray[np.uint8]:
        """The best class of each pixel, after bilinear interpolation of the scores."""
        labels = np.zeros(self.size, np.uint8)
        best = np.full(self.size, -np.inf, np.float32)
        for label, plane in enumerate(self.unary if unary else self.crf):
            plane = _upsample_rows(_upsample_rows(plane.T, self.size[1]).T, self.size[0])
            labels[plane > best] = label
            np.maximum(best, plane, out=best)
        return labels


def _upsample_rows(plane: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    steps = np.diff(plane, axis=0, append=plane[-1:])
    weights = np.arange(STRIDE, dtype=np.float32)[:, None] / STRIDE
    rows = plane[:, None] + weights * steps[:, None]
    return np.asarray(rows.reshape(-1, plane.shape[1])[:count], np.float32)


class Segmenter:
    """Attributes:
    net: The pycaffe net, whose blobs hold the last image's activations.
    max_pixels: The largest image that fits this machine's memory, and Caffe's blobs.
    """

    def __init__(self, folder: Path | str) -> None:
        run = Run(folder)
        self.settings = run.settings()
        if not run.weights(2).exists():
            raise InputError(
                f"{run.folder} has no {run.weights(2).name}, so its training hasn't finished. "
                "Run its `densegcrf train` command again to resume."
            )
        self.net = caffe.Net(str(run.deploy_net), caffe.TEST, weights=str(run.weights(2)))
        counts = [blob.count for blob in self.net.blobs.values()]
        pixels = self.net.blobs["data"].count / 3
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.max_pixels = int(
            pixels
            * min(memory / (4 * _MEMORY_PER_BLOB_BYTE * sum(counts)), 2**31 / (9 * max(counts)))
        )

    def __call__(self, image: NDArray[np.uint8]) -> Scores:
        """Scores an RGB image, H x W x 3, at its own resolution."""
        height, width = image.shape[:2]
        # At 8k + 1 pixels, the last row and column of scores lie on the image's edge or past it.
        size = (height + (1 - height) % STRIDE, width + (1 - width) % STRIDE)
        if size[0] * size[1] > self.max_pixels:
            raise InputError(
                f"the image is {width}x{height}, and this net fits about "
                f"{self.max_pixels / 1e6:.1f} megapixels on this machine. Scale it down, ideally "
                "to the size of the training images."
            )
        blobs = self.net.blobs
        blobs["data"].reshape(1, 3, *size)
        blobs["data"].data[0] = net_input(image, size, self.settings.mean, self.settings.std)
        self.net.forward()
        return Scores(
            blobs["unary"].data[0].copy(), blobs["scores"].data[0].copy(), (height, width)
        )
