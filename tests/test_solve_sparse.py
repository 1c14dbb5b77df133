"""solve_sparse agrees with a dense float64 solve, and never answers wrongly in silence."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference
from commands import environment, execute
from densegcrf import solve_sparse
from reference import error
from sparse_reference import DIRECTIONS, KINDS, VARIANTS, dense, problem

all_variants = pytest.mark.parametrize(("neighbors", "potts"), VARIANTS)
both_models = pytest.mark.parametrize("potts", [False, True])
SHAPES = [(1, 2, 1, 1), (2, 3, 1, 19), (1, 2, 13, 1), (3, 2, 2, 2), (1, 7, 3, 7), (2, 3, 9, 5)]


def both_passes(unary, weights, grad_x, *options, **more):
    solution = solve_sparse(unary, weights, *options, **more)
    return solution.x, *solution.backward(grad_x)


def worst_error(inputs, *options):
    return max(map(error, both_passes(*inputs, *options), dense(*inputs, *options)))


@all_variants
@pytest.mark.parametrize("scale", [0, 1e-3, 1, 1e2, 1e4])
def test_agrees_with_a_dense_solve(neighbors, potts, scale):
    for seed, shape in enumerate(SHAPES):
        for kind in KINDS:
            inputs = problem(shape, neighbors, potts, scale, kind, seed)
            assert worst_error(inputs, 0.7, neighbors, potts) < 1e-4, (shape, kind)


@all_variants
def test_double_precision(neighbors, potts):
    inputs = problem((2, 5, 5, 7), neighbors, potts, dtype=float)
    assert worst_error(inputs, 2.5, neighbors, potts) < 1e-9


def test_one_label():
    assert worst_error(problem((2, 1, 7, 9), 12, scale=10), 1.0, 12) < 1e-5


@all_variants
@pytest.mark.parametrize("scale", [0, 1])
def test_gradients_agree_with_central_differences(neighbors, potts, scale):
    """At zero too, where they are the mean of the slopes on both sides of the kink."""
    unary, weights, grad_x = problem((1, 3, 4, 5), neighbors, potts, scale, dtype=float)
    direction = np.random.default_rng(1).standard_normal(weights.shape)

    def loss(w):
        return np.vdot(solve_sparse(unary, w, 0.7, neighbors, potts, tolerance=1e-13).x, grad_x)

    gradient = both_passes(unary, weights, grad_x, 0.7, neighbors, potts)[2]
    expected = reference.slope(loss, weights, direction, 1e-8)
    assert np.vdot(gradient, direction) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("k", range(6))
def test_the_order_of_the_channels(k):
    unary, expected = np.zeros((2, 1, 2, 5, 5))
    weights = np.zeros((1, 6, 2, 2, 5, 5))
    unary[0, 0, 2, 2], weights[0, k, 0, 1, 2, 2] = 3, -1
    down, across = DIRECTIONS[k]
    expected[0, 0, 2, 2], expected[0, 1, 2 + down, 2 + across] = 2, 1
    assert error(solve_sparse(unary, weights.reshape(1, 24, 5, 5), 1, 12).x, expected) < 1e-9


def test_positive_potts_weights_smooth():
    unary = problem((1, 3, 6, 6))[0]
    unary -= unary.mean(1, keepdims=True)
    x = solve_sparse(unary, np.full((1, 2, 6, 6), 1e5, "f4"), potts=True).x
    assert error(x, np.broadcast_to(unary.mean((2, 3), keepdims=True), x.shape)) < 1e-3


@both_models
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e-30), ("f4", 1e30), ("f8", 1e-200)])
def test_the_scale_of_the_scores_does_not_matter(potts, dtype, scale):
    unary, weights, _ = problem((1, 3, 5, 5), 4, potts, dtype=dtype)
    x = solve_sparse(unary * np.array(scale, dtype), weights, potts=potts).x
    assert error(x.astype(float) / scale, solve_sparse(unary, weights, potts=potts).x) < 1e-5


@both_models
def test_the_residual_bounds_the_error(potts):
    inputs = problem((3, 3, 9, 9), 8, potts, 30, "holes")
    inputs[0][1] = 0
    solution = solve_sparse(*inputs[:2], 1, 8, potts, tolerance=1e-2)
    expected = dense(*inputs, 1, 8, potts)[0]
    assert [steps > 0 for steps in solution.steps] == [True, False, True]
    for x, exact, residual in zip(solution.x, expected, solution.residuals):
        assert error(x, exact) <= residual <= 1e-2


SAVE = """
import os, sys, numpy as np
from densegcrf import solve_sparse
count = lambda: len(os.listdir("/proc/self/task"))
before, results = count(), []
for inputs, potts in np.load(sys.argv[1], allow_pickle=True):
    solution = solve_sparse(*inputs[:2], 1, 12, potts)
    results += [solution.x, *solution.backward(inputs[2])]
np.savez(sys.argv[2], *results)
print(count() - before + 1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_threads_and_instruction_sets(tmp_path):
    """Large enough for bands of pixels, for several runs in a band, and for whole images."""
    shapes = [((1, 7, 37, 41), False), ((1, 2, 99, 101), False), ((6, 2, 9, 9), False)]
    shapes += [((2, 5, 37, 41), True)]
    cases = np.array([(problem(shape, 12, potts), potts) for shape, potts in shapes], object)
    np.save(tmp_path / "in.npy", cases)
    outputs = []
    for threads, simd in [("1", "baseline"), ("2", "avx2"), ("3", "avx512")]:
        command = [sys.executable, "-c", SAVE, tmp_path / "in.npy", tmp_path / "out.npz"]
        settings = environment(OMP_NUM_THREADS=threads, DENSEGCRF_SIMD=simd)
        assert execute(command, env=settings).stdout.strip() == threads
        outputs.append(list(np.load(tmp_path / "out.npz").values()))
    assert max(map(error, outputs[0][6:9], dense(*cases[2][0], 1, 12))) < 1e-5
    for results in outputs[1:]:
        assert max(map(error, results, outputs[0])) < 1e-5


@both_models
def test_calls_from_several_threads(potts):
    inputs = [problem((2, 3, 9 + seed, 21), 4, potts, seed=seed) for seed in range(8)]

    def work(arrays):
        return both_passes(*arrays, potts=potts)

    with ThreadPoolExecutor(4) as pool:
        for arrays, results in zip(inputs, pool.map(work, inputs)):
            assert all(map(np.array_equal, results, work(arrays)))


@both_models
def test_an_empty_batch(potts):
    inputs = problem((0, 2, 3, 3), 4, potts)
    assert both_passes(*inputs, potts=potts)[2].shape == inputs[1].shape


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unary": np.ones((2, 3, 3))}, "n x L x H x W"),
        ({"weights": np.ones((1, 8, 3, 4))}, r"\(1, 8, 3, 4\)"),
        ({"weights": np.ones((1, 2, 3, 3))}, "must have 8 channels.*have 2.*potts"),
        ({"potts": True}, "must have 2 channels"),
        ({"neighbors": 8}, "must have 16 channels"),
        ({"neighbors": 6}, "4, 8 or 12"),
        ({"unary": np.ones((1, 1, 3, 3)), "potts": True}, "L = 1.*general variant"),
        ({"unary": np.ones((1, 0, 3, 3))}, "at least 1"),
        ({"unary": np.ones((1, 20000, 3, 3))}, "beyond the limit"),
        ({"lam": 0}, "lambda must be positive"),
        ({"tolerance": 2}, "tolerance"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        solve_sparse(
            **{"unary": np.ones((1, 2, 3, 3)), "weights": np.ones((1, 8, 3, 3)), **changes}
        )


@both_models
@pytest.mark.parametrize(("value", "dtype"), [(np.nan, "f4"), (-np.inf, "f4"), (np.inf, "f8")])
@pytest.mark.parametrize(("which", "name"), [(0, "unary scores"), (1, "weights"), (2, "gradients")])
def test_non_finite_inputs_are_named(potts, value, dtype, which, name):
    inputs = problem((3, 2, 9, 9), 4, potts, dtype=dtype)
    inputs[which][2, -1, -1, -1] = value
    with pytest.raises(ValueError, match=f"{name} of image 2 hold NaN or infinity"):
        both_passes(*inputs, potts=potts)


@both_models
def test_hard_systems_are_refused(potts):
    def solve(scale, **options):
        solve_sparse(*problem((1, 3, 9, 9), 4, potts, scale)[:2], potts=potts, **options)

    with pytest.raises(RuntimeError, match=r"did not converge.*after 5 steps.*weights down"):
        solve(100, max_steps=5)
    for scale in (1e11, 1e14, 5e37):
        with pytest.raises(RuntimeError, match=r"ill-conditioned.*weights are huge"):
            solve(scale)
    with pytest.raises(RuntimeError, match="tolerance is too small"):
        solve(1, tolerance=1e-20)


@both_models
def test_a_result_that_overflows_is_refused(potts):
    unary, weights, grad_x = problem((1, 2, 4, 4), 4, potts, 1e-10)
    with pytest.raises(ValueError, match="too large"):
        solve_sparse(unary * np.float32(1e30), weights, 1e-10, potts=potts)
    with pytest.raises(ValueError, match="too large"):
        both_passes(unary * np.float32(1e20), weights, grad_x * np.float32(1e20), potts=potts)


def nudge(w):
    w[1, 0, 3, 3] = np.nextafter(w[1, 0, 3, 3], w.dtype.type(9))


def swap(w):
    w[0, :2] = w[0, [1, 0]]


def flip_two(w):
    w[0, 0, 0, :2] *= -1


@both_models
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("change", [nudge, swap, flip_two, lambda w: np.negative(w, w)])
def test_changed_weights_are_noticed(potts, dtype, change):
    unary, weights, grad_x = problem((2, 2, 16, 16), 4, potts, dtype=dtype)
    solution = solve_sparse(unary, weights, potts=potts)
    change(weights)
    with pytest.raises(ValueError, match=r"weights of image . have changed since the forward"):
        solution.backward(grad_x)


@both_models
def test_a_solution_outlives_its_unary_scores_and_its_x(potts):
    unary, weights, grad_x = inputs = problem((2, 3, 5, 5), 4, potts)
    expected = dense(*inputs, potts=potts)[1:]
    solution = solve_sparse(unary, weights, potts=potts)
    unary[...] = solution.x[...] = 7
    solve_sparse(*problem((1, 4, 9, 6), 8, potts)[:2], 1, 8, potts)
    for _ in range(2):
        assert max(map(error, solution.backward(grad_x), expected)) < 1e-5
