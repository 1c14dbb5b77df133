"""Cuts an image that is too large for one pass into overlapping tiles."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple, Sequence

from densegcrf.recipes import STRIDE

_STEP = 4 * STRIDE  # Tiles start where the grids of all three resolutions line up.
# ResNet-18 sees less far. A deeper net's whole receptive field would leave a tile no middle.
MAX_MARGIN = 384
MIN_PIXELS = (8 * _STEP + 1) ** 2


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


def reach(net: Any) -> int:
    """How far, in pixels, a score of this net looks. Past MAX_MARGIN, that is the answer."""
    radius: dict[str, float] = {}
    stride: dict[str, float] = {}
    for layer in net.layer:
        own = max((radius[name] for name in layer.bottom), default=0)
        step = stride[layer.bottom[0]] if layer.bottom else 1
        if layer.type == "Convolution":
            window = layer.convolution_param
            kernel = max(*window.kernel_size, window.kernel_h, window.kernel_w)
            own += kernel // 2 * max(window.dilation, default=1) * step
            step *= max(window.stride, default=1)
        elif layer.type == "Pooling":
            own += layer.pooling_param.kernel_size // 2 * step
            step *= layer.pooling_param.stride
        elif layer.type == "BilinearResize":
            return MAX_MARGIN
        for name in layer.top:
            radius[name], stride[name] = own, step
    return int(min(max(radius.values()), MAX_MARGIN))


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
