"""solve_sparse with a confidence agrees with a direct float64 solve, in few steps."""

import numpy as np
import pytest

import reference
from densegcrf import solve_sparse
from reference import error
from sparse_reference import confident_problem, with_confidence

SHAPES = [(1, 1, 1, 1), (2, 3, 1, 19), (1, 2, 13, 1), (3, 5, 2, 2), (1, 9, 7, 2), (2, 21, 12, 15)]


def solve(unary, weights, confidence, lam=1.0, **options):
    neighbors = 2 * weights.shape[1]
    return solve_sparse(unary, weights, lam, neighbors, True, confidence=confidence, **options)


def errors(arrays, lam=1.0):
    """Of x and of each gradient. One that is zero but for rounding is measured beside 1e-3."""
    solution = solve(*arrays[:3], lam)
    pairs = zip((solution.x, *solution.backward(arrays[3])), with_confidence(*arrays, lam))
    return [np.linalg.norm(a - b) / max(np.linalg.norm(b), 1e-3) for a, b in pairs]


@pytest.mark.parametrize("neighbors", [4, 8, 12])
@pytest.mark.parametrize("scale", [0, 1e-2, 1, 1e4])
def test_agrees_with_a_direct_solve(neighbors, scale):
    for seed, shape in enumerate(SHAPES):
        for kind in ("positive", "spread", "holes"):
            x, *gradients = errors(confident_problem(shape, neighbors, scale, kind, seed), 0.7)
            assert x < 1.1e-6 and max(gradients) < 1e-4, (shape, kind)


@pytest.mark.parametrize("neighbors", [4, 12])
def test_a_grid_of_many_bands_and_levels(neighbors):
    assert max(errors(confident_problem((1, 6, 23, 301), neighbors, 1e4))) < 1e-5


def test_double_precision():
    assert max(errors(confident_problem((2, 5, 20, 17), scale=10, dtype=float), 2.5)) < 1e-9


@pytest.mark.parametrize("which", range(3))
def test_gradients_agree_with_central_differences(which):
    *arrays, grad_x = confident_problem((1, 3, 4, 5), 8, kind="positive", dtype=float)
    direction = arrays[which] * np.random.default_rng(2).standard_normal(arrays[which].shape)

    def loss(moved):
        return np.vdot(solve(*arrays[:which], moved, *arrays[which + 1 :], 0.7).x, grad_x)

    found = np.vdot(solve(*arrays, 0.7).backward(grad_x)[which], direction)
    assert found == pytest.approx(reference.slope(loss, arrays[which], direction, 1e-4), 1e-4)


def test_a_softmax_cant_tell_a_confidence_of_one_from_none():
    unary, weights, confidence, _ = confident_problem((1, 4, 9, 8), scale=100)
    both = solve(unary, weights, np.ones_like(confidence)), solve(unary, weights, None)
    assert error(*(each.x - each.x.mean(1) for each in both)) < 1e-5


@pytest.mark.parametrize("neighbors", [4, 8])
@pytest.mark.parametrize("kind", ["positive", "spread", "holes"])
def test_the_steps_stay_few_as_the_weights_and_the_grid_grow(neighbors, kind):
    for side, scale in [(20, 1), (20, 1e4), (150, 1e2), (150, 1e4)]:
        arrays = confident_problem((1, 2, side, side), neighbors, scale, kind)
        assert solve(*arrays[:3]).steps[0] <= 20


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_only_ratios_matter(factor):
    unary, weights, confidence, _ = confident_problem((1, 2, 9, 8), scale=100)
    expected, factor = solve(unary, weights, confidence).x, np.float32(factor)
    assert error(solve(unary, factor * weights, factor * confidence).x, expected) < 1e-5
    assert error(solve(factor * unary, weights, confidence).x / factor, expected) < 1e-5


def test_labels_that_are_zero_stay_zero():
    unary, weights, confidence, _ = confident_problem((2, 3, 9, 8), scale=100)
    unary[0, 1] = unary[1] = 0
    x = solve(unary, weights, confidence).x
    assert x[0, 0].all() and not x[0, 1].any() and not x[1].any()


@pytest.mark.parametrize("scale", [1e6, 1e8, 1e10, 1e30])
def test_a_stiff_system_is_right_or_refused(scale):
    unary, _, confidence, _ = confident_problem((1, 2, 30, 31))
    mean = np.average(unary[0].reshape(2, -1).astype(float), 1, confidence.ravel())
    try:
        x = solve(unary, np.full_like(unary, scale), confidence).x
    except RuntimeError as refusal:
        assert scale > 1e6 and "ill-conditioned" in str(refusal)
    else:
        assert error(x[0], mean[:, None, None] + 0 * x[0]) < 1e-5 + 1e3 / scale


@pytest.mark.parametrize(
    ("which", "value", "message"),
    [
        *((2, value, "confidences of image 1 .* floor") for value in (0, -1, np.nan, np.inf)),
        (1, -1e-9, "weights of image 1 hold a negative"),
        (1, np.nan, "weights of image 1 hold NaN"),
        (0, np.inf, "unary scores of image 1 hold NaN"),
    ],
)
def test_bad_values(which, value, message):
    *arrays, _ = confident_problem((2, 3, 40, 50))
    arrays[which][1, 0, 2, 2] = value
    with pytest.raises(ValueError, match=message):
        solve(*arrays)


def test_bad_calls():
    unary, weights, confidence, grad_x = confident_problem((2, 3, 14, 15), scale=100)
    with pytest.raises(ValueError, match="confidence n x 1 x H x W"):
        solve(unary, weights, confidence[:, 0])
    with pytest.raises(ValueError, match="Set potts"):
        solve_sparse(unary, weights, confidence=confidence)
    with pytest.raises(RuntimeError, match="did not converge"):
        solve(unary, weights, confidence, max_steps=2)
    with pytest.raises(RuntimeError, match="tolerance is too small"):
        solve(unary, weights, confidence, tolerance=1e-17)
    with pytest.raises(ValueError, match="gradients of image 0 hold NaN"):
        solve(unary, weights, confidence).backward(grad_x * np.nan)
