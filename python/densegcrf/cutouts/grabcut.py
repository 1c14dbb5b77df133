"""GrabCut (Rother, Kolmogorov and Blake, 2004): EM with a Gaussian mixture for each side."""

from __future__ import annotations

import numpy as np

from densegcrf.cutouts import mixture
from densegcrf.cutouts.energy import Energy
from densegcrf.cutouts.grid import Grid, Mask, Reals, Smoothness

_COMPONENTS = 5
_ROUNDS = 5
_GAMMA = 50
_NOISE = 1.0  # Keeps a component of one colour from having no variance.
_SAMPLES = 100_000  # Each mixture is fitted to about this many pixels at most.


def solve(energy: Energy, lower: Mask, upper: Mask, seeds: tuple[Mask, Mask]) -> Mask:
    """The mask, which may be empty. `seeds` are the first mixtures' pixels, foreground first."""
    grid = Grid(energy.image, lower, upper, Smoothness(energy.smoothness.beta, 0, _GAMMA))
    colours = energy.image.reshape(-1, 3)
    nodes = mixture.moments(colours[grid.pixels])
    models: dict[int, Reals] = {}
    for _ in range(_ROUNDS):
        for side, seed in enumerate(seeds):
            pixels = np.flatnonzero(seed)
            samples = mixture.moments(colours[pixels[:: 1 + len(pixels) // _SAMPLES]])
            if side in models:
                components = (models[side] @ samples).argmin(axis=0)
            else:
                components = mixture.cluster(samples, _COMPONENTS)
            models[side] = mixture.fit(samples, components, _NOISE)
        unary = (models[0] @ nodes).min(axis=0) - (models[1] @ nodes).min(axis=0)
        mask = grid.mask(grid.cut(unary))
        if not mask.any():
            break
        seeds = mask, ~mask
    return mask
