"""Drawn photos of one object, whose mask is known."""

import numpy as np

BOX = (20, 12, 100, 78)


def photo(scale=1, seed=0):
    """A two-coloured ring on a shaded, noisy ground; and its mask. BOX, scaled, holds it."""
    y, x = (np.mgrid[: 90 * scale, : 120 * scale] + 0.5) / scale
    radius = np.hypot((x - 60) / 35, (y - 45) / 29)
    mask = (radius < 1) & (radius > 0.35)
    image = np.dstack([40 + y / 2, 90 + y / 2, 150 - y / 2])
    image[mask] = 230, 200, 170
    image[mask & (x < 60)] = 200, 60, 40
    image += np.random.default_rng(seed).normal(0, 6, image.shape)
    return image.clip(0, 255).astype(np.uint8), mask


def error(found, truth):
    """The wrong pixels, as a share of the object's."""
    return np.not_equal(found, truth).sum() / truth.sum()


def read_labels(path, task, photo=None):
    return task.kind.read(path, photo)
