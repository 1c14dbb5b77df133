"""Runs a net's streams on overlapping tiles of a large image, and its CRF once on all of it."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple, Protocol, Sequence

import numpy as np
from numpy.typing import NDArray

from densegcrf.errors import InputError
from densegcrf.inference.scores import Scores
from densegcrf.recipes import STRIDE
from densegcrf.tasks import Task

_STEP = 4 * STRIDE  # Tiles start where the grids of all three resolutions line up.
# ResNet-18 sees less far. A deeper net's whole receptive field would leave a tile no middle.
_MAX_MARGIN = 384
MIN_PIXELS = (8 * _STEP + 1) ** 2


class Network(Protocol):
    """A loaded net, in two parts. Its arrays are channels x h x w, and one is called "unary".

    Attributes:
        reach: How far, in pixels, a score looks.
        tile_pixels: The most that the streams take at once.
        max_pixels: The largest image that fits the device.
    """

    reach: float
    tile_pixels: int
    max_pixels: int

    def streams(
        self, tile: NDArray[np.uint8], size: tuple[int, int]
    ) -> dict[str, NDArray[np.float32]]:
        """The CRF's inputs, for RGB pixels that are padded to this size."""

    def crf_inputs(self, height: int, width: int) -> dict[str, NDArray[np.float32]]:
        """The arrays that `solve` reads, to be filled. They keep their values at the same size."""

    def solve(self) -> NDArray[np.float32]: ...


class TiledSegmenter:
    """A network, as a segmenter. `step` is the recipe's `size_step`."""

    def __init__(self, network: Network, task: Task, step: int) -> None:
        self.network, self.task, self._step = network, task, step

    def __call__(self, image: NDArray[np.uint8]) -> Scores:
        """Scores an RGB image, H x W x 3, at its own resolution."""
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise InputError(
                f"an image must be H x W x 3 of uint8, in RGB, not {image.shape} of {image.dtype}."
            )
        network = self.network
        size = padded_size(image.shape[:2], self._step, network.max_pixels)
        inputs = network.crf_inputs(size[0] // STRIDE + 1, size[1] // STRIDE + 1)
        reach = int(min(network.reach, _MAX_MARGIN))
        for rows, columns in plan(size, max(network.tile_pixels, MIN_PIXELS), reach):
            height, width = (span.pixels.stop - span.pixels.start for span in (rows, columns))
            tile = network.streams(image[rows.pixels, columns.pixels], (height, width))
            for name, values in tile.items():
                inputs[name][:, rows.whole, columns.whole] = values[:, rows.own, columns.own]
        return Scores(inputs["unary"].copy(), network.solve(), (image.shape[0], image.shape[1]))

    def respond(self, unary: NDArray[np.float32]) -> NDArray[np.float32]:
        """What the last image's CRF makes of other unary scores."""
        inputs = self.network.crf_inputs(*unary.shape[1:])
        if len(inputs) < 2:
            raise InputError("this net has no CRF, so no pixels are coupled. Leave out --coupling.")
        inputs["unary"][...] = unary
        return self.network.solve()


def padded_size(
    size: Sequence[int], step: int, max_pixels: int, subject: str = "the image"
) -> tuple[int, int]:
    """What an image of this height and width is padded to. Refuses one that is too large."""
    height, width = (side + (1 - side) % step for side in size)
    if height * width > max_pixels:
        raise InputError(
            f"{subject} is {size[1]}x{size[0]}, and this net fits about {max_pixels / 1e6:.1f} "
            "megapixels on this device. Cut it into parts, or scale it down."
        )
    return height, width


class Span(NamedTuple):
    """One axis of a tile.

    Attributes:
        pixels: Those of the padded image that the tile covers.
        own: The scores that it is responsible for, among its own.
        whole: The same scores, among the whole image's.
    """

    pixels: slice
    own: slice
    whole: slice


def plan(size: Sequence[int], max_pixels: int, reach: int) -> list[tuple[Span, Span]]:
    """Tiles of at most `max_pixels` for an image whose sides are 8k + 1.

    A score that depends on pixels up to `reach` away is exact if the tiles have room for that.
    """
    height, width = size
    side = math.isqrt(max_pixels)
    # A strip's tiles can be longer, since they have no margin across it.
    sides = (max(side, max_pixels // width), max(side, max_pixels // height))
    return list(itertools.product(_spans(height, sides[0], reach), _spans(width, sides[1], reach)))


def _spans(length: int, side: int, reach: int) -> list[Span]:
    if length <= side:
        return [Span(slice(0, length), slice(None), slice(None))]
    room, steps = (side - 1) // _STEP, -(-(length - 1) // _STEP)
    margin = min(-(-reach // _STEP), room // 3)
    # The first and last tiles have only one margin.
    count = -(-(steps - 2 * margin) // (room - 2 * margin))
    cuts = [margin + (steps - 2 * margin) * index // count for index in range(1, count)]
    spans = []
    for first, end in zip([0, *cuts], [*cuts, steps + 1]):
        start = max(first - margin, 0) * _STEP
        low, high = first * _STEP // STRIDE, end * _STEP // STRIDE
        spans.append(
            Span(
                slice(start, min((end + margin) * _STEP + 1, length)),
                slice(low - start // STRIDE, high - start // STRIDE),
                slice(low, high),
            )
        )
    return spans
