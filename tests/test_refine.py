"""densegcrf.refine computes what its page says, and puts edges where the photo has them."""

import doctest
import sys

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import softmax

from commands import environment, execute
from densegcrf import cutout, refine
from densegcrf.errors import InputError
from densegcrf.inference import refinement
from densegcrf.inference.refinement import Refinement, refine_labels
from densegcrf.inference.scores import Method, Scores


def problem(size, cells, labels=3):
    random = np.random.default_rng(0)
    patches = np.kron(random.integers(0, 240, (*(-(-np.array(size) // 7)), 3)), np.ones((7, 7, 1)))
    photo = patches[: size[0], : size[1]] + random.integers(0, 9, (*size, 3))
    logits = random.normal(0, 3, (labels, *cells))
    logits[:, 0, 0] = 0  # So that no class is left out.
    return photo.astype(np.uint8), logits


def reference(photo, logits, first, step):
    """In float64, with a dense solve for each line."""
    size, cells, photo = photo.shape[:2], logits.shape[1:], photo.astype(float)
    places = np.meshgrid(*((np.arange(n) - f) / s for n, f, s in zip(size, first, step)))

    def enlarged(plane):
        return ndimage.map_coordinates(plane, places, order=1, mode="nearest").T

    def cover(pixels, count, first, step):
        centres = first + step * np.arange(count)[:, None]
        overlap = (step / 2 + 0.5 - abs(np.arange(pixels) - centres)).clip(0, 1)
        return overlap / overlap.sum(1, keepdims=True)

    rows, columns = map(cover, size, cells, first, step)
    means = np.stack([rows @ photo[..., c] @ columns.T for c in range(3)], 2)
    logs = np.maximum(logits - logits.max(0), -10).transpose(1, 2, 0)
    shares, terms = np.outer([1, 2, 1], [1, 2, 1]) / 16, np.zeros((*cells, 4, len(logits)))
    for i, j in np.ndindex(cells):
        near = np.ix_(*(np.clip([k - 1, k, k + 1], 0, n - 1) for k, n in zip((i, j), cells)))
        x, y, w = means[near].reshape(9, 3), logs[near].reshape(9, -1), shares.ravel()
        x = x - w @ x
        terms[i, j, 0] = 2 * logs[i, j] - w @ y
        terms[i, j, 1:] = 0.4 * np.linalg.solve(x.T * w @ x + 64 * np.eye(3), x.T * w @ y)
    factors = [1, *(photo[..., c] - enlarged(means[..., c]) for c in range(3))]
    x = softmax([sum(f * enlarged(t.T) for f, t in zip(factors, own)) for own in terms.T], 0)
    confidence = np.diff(np.sort(x, 0)[-2:], axis=0)[0] ** 4 + 0.05
    blurred = ndimage.correlate(photo, shares[..., None], mode="nearest")
    for share in np.repeat([16, 4, 1], 2) / 21:
        steps = np.diff(np.eye(x.shape[2]), axis=0)
        for row, both in enumerate(zip(photo, blurred)):
            weights = np.exp(-np.linalg.norm(steps @ both, axis=2).min(0) / 4) + 0.003
            laplacian = steps.T * (share * 0.4 * np.prod(step) * weights) @ steps
            system = np.diag(confidence[row]) + laplacian
            x[:, row] = np.linalg.solve(system, (confidence[row] * x[:, row]).T).T
        x, confidence, blurred = x.swapaxes(1, 2), confidence.T, blurred.swapaxes(0, 1)
        photo = photo.swapaxes(0, 1)
    return x


@pytest.mark.parametrize(
    ("size", "cells"),
    [((37, 141), (4, 13)), ((50, 7), (6, 2)), ((1, 40), (1, 3)), ((9, 9), (1, 1))],
)
def test_it_matches_float64(size, cells):
    photo, logits = problem(size, cells)
    step = np.divide(size, cells)
    expected = reference(photo, logits, (step - 1) / 2, step)
    np.testing.assert_allclose(refine(photo, softmax(logits, 0)), expected, atol=3e-5)


def test_the_docstrings_example():
    assert doctest.testmod(refinement) == (0, 4)


def test_a_runs_scores_lie_at_every_eighth_pixel_and_are_left_alone():
    photo, logits = problem((41, 30), (6, 5))
    scores = Scores(np.float32(logits), np.float32(-logits), (41, 30))
    for unary, values in ((True, logits), (False, -logits)):
        result = Method(unary, Refinement())(photo, scores)
        expected = reference(photo, values, (0, 0), (8, 8))
        np.testing.assert_allclose(result.probabilities, expected, atol=3e-5)
        np.testing.assert_array_equal(result.labels, result.probabilities.argmax(0))
    np.testing.assert_array_equal(scores.unary, np.float32(logits))


@pytest.mark.parametrize("simd", ["baseline", "avx2", "avx512"])
def test_every_instruction_set_agrees_on_three_threads(simd, tmp_path):
    photo, logits = problem((150, 333), (15, 30))
    np.savez(tmp_path / "in.npz", image=photo, probabilities=softmax(logits, 0))
    script = "import densegcrf, numpy as np; np.save('out', densegcrf.refine(**np.load('in.npz')))"
    variables = environment(DENSEGCRF_SIMD=simd, OMP_NUM_THREADS="3", OMP_WAIT_POLICY="passive")
    execute([sys.executable, "-c", script], env=variables, cwd=tmp_path)
    expected = refine(photo, softmax(logits, 0))
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=3e-5)


def lollipop(scale=1):
    """A disc on a stick of 4 pixels, with gradual edges if it is enlarged."""
    y, x = np.mgrid[: 96 * scale, : 120 * scale] / scale
    truth = (np.hypot(y - 30, x - 55) < 21) | ((x >= 53) & (x < 57) & (y > 30))
    shade = ndimage.uniform_filter(truth * 1.0, scale)[..., None]
    return np.uint8(200 - shade * [20, 150, 120]), truth


@pytest.mark.parametrize(("scale", "enlarged"), [(1, False), (5, False), (1, True)])
def test_it_finds_the_edge_and_a_stick_that_the_scores_lost(scale, enlarged):
    photo, truth = lollipop(scale)
    cells = ndimage.gaussian_filter(truth * 1.0, 2 * scale).reshape(12, 8 * scale, 15, -1)
    chance = 0.02 + 0.96 * cells.mean((1, 3))
    plain = ndimage.zoom(chance, 8 * scale, order=1, mode="nearest", grid_mode=True)
    result = refine(photo, plain, stride=8) if enlarged else refine(photo, chance)
    stick = np.s_[60 * scale :, 55 * scale]
    assert (plain[stick] < 0.5).all()
    assert (result[stick] > 0.5).all()
    assert ((result > 0.5) != truth).sum() < ((plain > 0.5) != truth).sum() / 5


def test_a_hard_mask_loses_its_margin_and_keeps_its_thin_parts():
    photo, truth = lollipop()
    fat = ndimage.binary_dilation(truth)
    result = refine_labels(photo, np.where(fat, 900, -1), stride=6)
    assert set(result.flat) == {-1, 900}
    assert ((result == 900) != truth).sum() < (fat != truth).sum() / 5
    np.testing.assert_array_equal(refine_labels(photo, truth)[60:], truth[60:])
    assert (refine_labels(photo, [[7]]) == 7).all()


def test_absent_classes_get_nothing_and_any_layout_gives_the_same():
    photo, logits = problem((20, 30), (3, 4), labels=5)
    logits[[0, 3]] = -np.inf
    values = softmax(logits, 0)
    result = refine(photo[::-1].copy()[::-1], np.asfortranarray(values))
    assert not result[[0, 3]].any()
    np.testing.assert_array_equal(result[[1, 2, 4]], refine(photo, values[[1, 2, 4]]))
    np.testing.assert_allclose(refine(photo, np.full((1, 50, 70), 0.1)), 0.1, atol=1e-5)


GOOD = {"image": np.zeros((8, 8, 3), np.uint8), "probabilities": np.full((2, 4, 4), 0.5)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": np.zeros((8, 8, 3))}, "uint8, not float64"),
        ({"image": np.zeros((3, 8, 8), np.uint8)}, "H x W x 3"),
        ({"probabilities": np.full((1, 2, 4, 4), 0.5)}, "one photo's"),
        ({"probabilities": np.full((4, 4, 2), 0.5)}, "classes first"),
        ({"probabilities": np.full((2, 4, 4), -0.7)}, "softmax"),
        ({"probabilities": np.full((4, 4), np.nan)}, "nan"),
        ({"stride": 0}, "stride"),
        ({"colour": 0}, "colour"),
        ({"smoothing": np.nan}, "smoothing"),
        ({"sigma": 1}, "sigma"),
        ({"image": np.broadcast_to(np.uint8(0), (40000, 40000, 3))}, "1074 megapixels"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        refine(**{**GOOD, **change})


def test_a_cut_outs_soft_alpha_is_partial_only_along_the_edge_and_inside_the_box():
    photo, truth = lollipop(3)
    result = cutout(photo, (90, 15, 240, 200), soft=True)
    partial = (result.alpha > 0) & (result.alpha < 255)
    inner, outer = ndimage.minimum_filter(result.mask, 7), ndimage.maximum_filter(result.mask, 7)
    assert partial.sum() > 200
    assert (result.alpha[inner] == 255).all()
    assert not result.alpha[~outer].any()
    assert not result.alpha[200:].any()
    cover = ndimage.uniform_filter(truth * 1.0, 3)
    soft, hard = (abs(each - cover)[:190].sum() for each in (result.alpha / 255, result.mask))
    assert soft < hard
