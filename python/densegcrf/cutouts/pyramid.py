"""Shrinks a problem, and brings its mask back to full size by cutting again along the outline."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

from densegcrf.cutouts.colours import Colours
from densegcrf.cutouts.grid import Grid, Mask, Photo, Smoothness, contrast, dilate
from densegcrf.cutouts.hints import Hints

_STEP = 2.5  # The most that one level is larger than the last.
_BAND = 3  # How far the outline may move on each level, in pixels.
_MAX_NODES = 3_000_000  # A larger band is left as it is, to bound the memory.
_LEAST_SIDE = 16  # Of a shrunken box.
_FLAT = 0.5


def shrink(image: Photo, hints: Hints, scale: float) -> tuple[Photo, Hints]:
    """No stroke is lost, however thin, unless it comes to share a pixel with the other kind."""
    scale = max(scale, _LEAST_SIDE / min(hints.extent.shape))
    if scale >= 1:
        return image, hints
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])

    def pooled(mask: Mask) -> Mask:
        if not mask.any():
            return np.zeros((height, width), bool)
        for axis, size in ((1, width), (0, height)):
            mask = np.logical_or.reduceat(mask, np.arange(size) * mask.shape[axis] // size, axis)
        return mask

    foreground, background = pooled(hints.foreground), pooled(hints.background)
    return (
        np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BOX)),
        Hints(foreground & ~background, background & ~foreground, ~pooled(~hints.inside)),
    )


def enlarge(image: Photo, hints: Hints, small: Photo, mask: Mask) -> Mask:
    """The mask for `image`, given that of a shrunken copy."""
    if small.shape == image.shape:
        return mask
    colours = Colours(small)
    costs, _ = colours.compare(mask.astype(float), (~mask).astype(float))
    ratio = max(image.shape) / max(small.shape)
    count = math.ceil(math.log(ratio, _STEP))
    smoothness = Smoothness(contrast(small), _FLAT)
    levels = [(image, hints)]
    while len(levels) < count and levels[-1][1].upper.any():
        levels.append(shrink(*levels[-1], ratio ** (-1 / count)))
    for photo, known in reversed(levels):
        grey = Image.fromarray(mask.astype(np.uint8) * 255)
        grey = grey.resize(photo.shape[1::-1], Image.Resampling.BILINEAR)
        upper = known.upper
        mask = (np.asarray(grey) > 127) & upper | known.foreground
        lower = ~dilate(~mask, _BAND) | known.foreground
        upper &= dilate(mask, _BAND)
        if np.count_nonzero(upper) - np.count_nonzero(lower) <= _MAX_NODES:
            grid = Grid(photo, lower, upper, smoothness)
            bins = colours.bins(photo.reshape(-1, 3)[grid.pixels])
            cut = grid.mask(grid.cut(costs[bins]))
            mask = cut if cut.any() else mask
    return mask
