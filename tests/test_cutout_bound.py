"""The energy, the bound and the certificate against enumeration of every mask."""

import functools
import itertools

import numpy as np
import pytest
from scipy.special import xlogy

from densegcrf import cutout
from densegcrf.cutouts import dual

pytestmark = pytest.mark.filterwarnings("ignore::densegcrf.cutouts.api.CutoutWarning")


@functools.lru_cache(maxsize=None)
def neighbours(shape):
    places = np.argwhere(np.ones(shape))
    steps = abs(places[:, None] - places)
    first, second = np.nonzero(np.triu(steps.max(axis=2) == 1))
    return first, second, np.hypot(*steps[first, second].T)


def energies(image, masks):
    """As the source states it: each side's colours under its own histogram, plus the outline."""
    colours = image.reshape(-1, 3).astype(int)
    first, second, distance = neighbours(image.shape[:2])
    squares = ((colours[first] - colours[second]) ** 2).sum(axis=1)
    weights = (1 + 10 * np.exp(-squares / (2 * squares.mean() or 1))) / distance
    masks = masks.reshape(len(masks), -1)
    total = (masks[:, first] != masks[:, second]) @ weights
    bins = colours // 16 @ [256, 16, 1]
    for side in (masks, ~masks):
        counts = side @ (bins[:, None] == np.unique(bins)).astype(float)
        total -= xlogy(counts, counts / np.maximum(side.sum(axis=1, keepdims=True), 1)).sum(axis=1)
    return total


def tiny_problem(seed):
    """An image, its strokes, and every mask that they allow. At most 9 pixels are undecided."""
    random = np.random.default_rng(seed)
    height, width = shape = random.integers(3, 10, 2)
    # Two noisy regions. Without them, the empty mask would nearly always win.
    region = np.zeros(shape, bool)
    region[: random.integers(1, height + 1), : random.integers(1, width)] = True
    palette = random.integers(256, size=(6, 3))
    choice = 3 * region + random.integers(random.integers(1, 4), size=shape)
    choice = np.where(random.random(shape) < 0.15, random.integers(6, size=shape), choice)
    image = palette[choice].astype(np.uint8)
    y, x = random.integers(height - 2), random.integers(width - 2)
    free = np.zeros(shape, bool)
    free[y : y + 3, x : x + 3] = True
    if seed % 3 == 0:
        free = random.permutation(free.ravel()).reshape(shape)
    free[-1, -1] = False
    foreground = region & ~free & (random.random() < 0.75)
    masks = np.repeat(foreground[None], 2 ** free.sum(), axis=0)
    masks[:, free] = list(itertools.product([False, True], repeat=free.sum()))
    hints = {"box": (0, 0, width, height), "foreground": foreground}
    return image, {**hints, "background": ~(free | foreground)}, masks


def check(seed):
    image, hints, masks = tiny_problem(seed)
    result, values = cutout(image, method="dual", **hints), energies(image, masks)
    (index,) = np.flatnonzero((masks == result.mask).all(axis=(1, 2)))
    assert result.mask.any()
    assert result.energy == pytest.approx(values[index], abs=1e-9)
    assert result.lower_bound <= values.min()
    assert not result.certified or result.energy == pytest.approx(values.min(), abs=1e-9)
    return result, image, hints


def test_thousands_of_tiny_problems():
    outcomes = [check(seed)[0].certified for seed in range(2000)]
    assert 1000 < sum(outcomes) < 1900  # Both kinds are well represented.


def test_the_bound_is_the_greatest_that_the_dual_allows():
    """Phi is worked out at each s where two areas' lines cross, in either of its terms."""
    for seed in range(150):
        result, image, hints = check(seed)
        masks = tiny_problem(seed)[2]
        sizes, pixels = masks.sum(axis=(1, 2)), masks[0].size
        areas, values = np.unique(sizes), energies(image, masks)
        h = xlogy(areas, areas) + xlogy(pixels - areas, pixels - areas)
        e1 = np.array([values[sizes == area].min() for area in areas]) - h
        low, high = np.triu_indices(len(areas), 1)
        s = np.r_[(e1[high] - e1[low]) / (high - low), -np.diff(h)][:, None]
        best = ((e1 - s * areas).min(axis=1) + (h + s * areas).min(axis=1)).max()
        assert result.lower_bound == pytest.approx(best, abs=1e-4)
        assert result.energy <= cutout(image, method="em", **hints).energy


def test_the_bound_holds_when_the_search_is_cut_short(monkeypatch):
    monkeypatch.setattr(dual, "_MAX_CUTS", 1)
    for seed in range(100):
        check(seed)


@pytest.mark.parametrize("method", ["auto", "grabcut", "em"])
def test_other_methods_give_their_energy_and_no_bound(method):
    for seed in range(40):
        image, hints, masks = tiny_problem(seed)
        result = cutout(image, method=method, **hints)
        assert (masks == result.mask).all(axis=(1, 2)).any()
        assert result.energy == pytest.approx(energies(image, result.mask[None])[0], abs=1e-9)
        assert (result.lower_bound, result.gap, result.certified) == (None, None, False)
