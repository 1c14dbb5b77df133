"""Gaussian mixtures over colours, with each colour wholly in one component."""

from __future__ import annotations

import numpy as np

from densegcrf.cutouts.grid import Integers, Photo, Reals

_ROWS, _COLUMNS = np.triu_indices(3)


def moments(colours: Photo) -> Reals:
    """10 x N: each colour's 1, z and zz'. A Gaussian's statistics and log are linear in these."""
    z = colours.T.astype(np.float64, order="C")
    return np.concatenate([np.ones((1, z.shape[1])), z, z[_ROWS] * z[_COLUMNS]])


def _gaussians(sums: Reals) -> tuple[Reals, Reals]:
    """The means and covariances, from K x 10 sums of moments."""
    means, squares = sums[:, 1:4] / sums[:, :1], np.empty((len(sums), 3, 3))
    squares[:, _ROWS, _COLUMNS] = squares[:, _COLUMNS, _ROWS] = sums[:, 4:] / sums[:, :1]
    return means, squares - means[:, :, None] * means[:, None, :]


def _sums(samples: Reals, components: Integers) -> Reals:
    return np.stack([np.bincount(components, row) for row in samples], axis=1)


def cluster(samples: Reals, count: int) -> Integers:
    """Each sample's component, by halving the most spread one across its longest axis.

    After Orchard and Bouman, "Color quantization of images" (1991). No chance is involved.
    """
    components = np.zeros(samples.shape[1], np.intp)
    for new in range(1, count):
        means, covariances = _gaussians(_sums(samples, components))
        spreads, axes = np.linalg.eigh(covariances)
        widest = spreads[:, -1].argmax()
        if spreads[widest, -1] < 1e-3:
            break
        axis = axes[widest, :, -1]
        components[(components == widest) & (axis @ samples[1:4] > axis @ means[widest])] = new
    return components


def fit(samples: Reals, components: Integers, noise: float) -> Reals:
    """K x 10: times `moments`, each component's cost, -ln(share x density) plus a constant.

    `noise` is added to every variance.
    """
    sums = _sums(samples, components)
    sums = sums[sums[:, 0] > 0]
    means, covariances = _gaussians(sums)
    precisions = np.linalg.inv(covariances + noise * np.eye(3))
    linear = np.einsum("kij,kj->ki", precisions, means)
    constant = ((linear * means).sum(axis=1) - np.linalg.slogdet(precisions)[1]) / 2
    constant -= np.log(sums[:, 0] / samples.shape[1])
    quadratic = precisions[:, _ROWS, _COLUMNS] * np.where(_ROWS == _COLUMNS, 0.5, 1)
    return np.column_stack([constant, -linear, quadratic])
