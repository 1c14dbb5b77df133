"""densegcrf.solve gives the right numbers."""

import doctest
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import densegcrf
import reference
from commands import environment, execute
from densegcrf.core import dense
from reference import error, problem

SOLVERS = ["auto", "direct", "cg"]
# n, D, L, H, W. They cover D > N, one label, one pixel, several chunks, and several threads.
SHAPES = [(3, 5, 3, 7, 5), (2, 70, 2, 3, 3), (1, 1, 1, 1, 1), (1, 3, 1, 1, 13), (3, 53, 3, 19, 21)]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
shapes = st.tuples(*(st.integers(1, top) for top in (2, 100, 5, 25, 25)))


def errors(inputs, expected, **options):
    solution = densegcrf.solve(*inputs[:2], **options)
    results = (solution.x, *solution.backward(inputs[2]))
    assert {result.dtype for result in results} == {inputs[0].dtype}
    return [error(*pair) for pair in zip(results, expected)]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 1e-5), (np.float64, 1e-9)])
def test_agrees_with_a_dense_solve(solver, shape, dtype, bound):
    inputs = problem(shape, dtype=dtype, lam=0.3)
    assert max(errors(inputs, reference.dense(*inputs, 0.3), lam=0.3, solver=solver)) < bound


@pytest.mark.parametrize("solver", SOLVERS)
def test_gradients_agree_with_finite_differences(solver):
    unary, embeddings, grad_x = problem((2, 4, 2, 3, 3), stiffness=10, dtype=float)
    options = {"lam": 0.7, "solver": solver, "tolerance": 1e-13}
    gradients = densegcrf.solve(unary, embeddings, **options).backward(grad_x)
    losses = (
        lambda b: np.vdot(densegcrf.solve(b, embeddings, **options).x, grad_x),
        lambda a: np.vdot(densegcrf.solve(unary, a, **options).x, grad_x),
    )
    for loss, array, gradient in zip(losses, (unary, embeddings), gradients):
        units = np.eye(array.size).reshape(-1, *array.shape)
        slopes = [reference.slope(loss, array, unit) for unit in units]
        assert error(gradient, np.reshape(slopes, array.shape)) < 1e-6


@seeded
@given(shapes, st.sampled_from(reference.KINDS), st.floats(-3, 8), st.floats(-6, 6), st.booleans())
def test_the_default_is_accurate_in_float32(shape, kind, log_stiffness, log_lam, aligned):
    lam = 10**log_lam
    unary, embeddings, grad_x = problem(shape, 10**log_stiffness, kind, lam=lam)
    if aligned:  # B in the span of the embeddings is the worst case: nearly all of it cancels.
        unary = embeddings[:, : shape[2]].copy()
    inputs = unary, embeddings, grad_x
    x, grad_unary, grad_embeddings = errors(inputs, reference.spectral(*inputs, lam), lam=lam)
    assert x <= 1e-5
    assert max(grad_unary, grad_embeddings) <= 1e-4


@settings(seeded, max_examples=60)
@given(shapes, st.sampled_from(reference.KINDS), st.floats(-3, 4))
def test_cg_is_accurate_in_float32(shape, kind, log_stiffness):
    inputs = problem(shape, 10**log_stiffness, kind)
    assert max(errors(inputs, reference.spectral(*inputs), solver="cg")) <= 1e-4


@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_unary_scores_that_barely_meet_the_embeddings(solver):
    """A x is then tiny, but the gradient is made from it."""
    unary, embeddings, grad_x = problem((1, 131, 5, 27, 18), 1e2, "constant")
    inputs = unary - 0.999 * unary.mean(), embeddings, grad_x - 0.999 * grad_x.mean()
    assert max(errors(inputs, reference.spectral(*inputs), solver=solver)) <= 1e-4


@pytest.mark.parametrize("kind", reference.KINDS)
@pytest.mark.parametrize("stiffness", [1e2, 1e4, 1e5, 1e6, 1e8])
@pytest.mark.parametrize("dimension", [19, 67])
def test_every_gram_matrix_is_accurate(kind, stiffness, dimension):
    inputs = problem((1, dimension, 3, 31, 29), stiffness, kind)
    x, *gradients = errors(inputs, reference.spectral(*inputs))
    assert x <= 1e-5
    assert max(gradients) <= 1e-4


@pytest.mark.parametrize("simd", ["baseline", "avx2"])
def test_narrower_kernels_are_as_accurate(simd):
    script = "from densegcrf.core.library import instruction_set; print(instruction_set())"
    variables = environment(DENSEGCRF_SIMD=simd, OMP_NUM_THREADS="3", OMP_WAIT_POLICY="passive")
    variables["OPENBLAS_NUM_THREADS"] = "1"
    if execute([sys.executable, "-c", script], env=variables).stdout.strip() != simd:
        assert simd != "baseline"
        pytest.skip(f"this processor has no {simd}")
    tests = ["-k", "dense_solve or every_gram_matrix", "-p", "no:cacheprovider"]
    execute([sys.executable, "-m", "pytest", __file__, *tests], env=variables)


@pytest.mark.parametrize("solver", SOLVERS)
def test_zero_inputs(solver):
    unary, embeddings, grad_x = problem((2, 60, 2, 5, 5))
    uncoupled = densegcrf.solve(unary, 0 * embeddings, 4, solver)
    assert error(uncoupled.x, unary / 4) < 1e-6
    assert not uncoupled.backward(grad_x)[1].any()
    silent = densegcrf.solve(0 * unary, embeddings, solver=solver)
    assert not any(array.any() for array in (silent.x, *silent.backward(0 * grad_x)))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_gradients_scale_does_not_matter(solver, scale):
    unary, embeddings, grad_x = problem((1, 50, 2, 9, 9))
    inputs = unary, embeddings, grad_x * np.float32(scale)
    assert max(errors(inputs, reference.dense(*inputs), solver=solver)) < 1e-5


@pytest.mark.parametrize("lam", [1e-44, 1e-19, 1e38])
def test_embeddings_whose_squares_do_not_fit_float32(lam):
    unary, embeddings, grad_x = problem((1, 50, 2, 9, 9), 1e4, lam=lam)
    inputs = unary * np.float32(lam**0.75), embeddings, grad_x * np.float32(lam**0.75)
    assert max(errors(inputs, reference.spectral(*inputs, lam), lam=lam)) < 1e-5


@pytest.mark.parametrize("solver", ["direct", "cg"])
def test_the_reported_residual_bounds_the_error(solver):
    inputs = problem((2, 60, 3, 11, 11), 1e4)
    solution = densegcrf.solve(*inputs[:2], solver=solver, tolerance=1e-2)
    for x, exact, residual in zip(solution.x, reference.dense(*inputs)[0], solution.residuals):
        assert error(x, exact) < 1.1 * residual + 1e-7
        assert 0 < residual <= (1e-2 if solver == "cg" else 2e-6)
    assert all(steps > 20 if solver == "cg" else steps <= 3 for steps in solution.steps)


def test_auto_takes_any_dimension():
    inputs = problem((1, 7, 1, 2, 3))
    tall = np.tile(inputs[1], (1, 600, 1, 1)) / 25
    assert (
        error(densegcrf.solve(inputs[0], tall).x, reference.dense(inputs[0], tall, inputs[2])[0])
        < 1e-5
    )
    with pytest.raises(ValueError, match="D up to 4096"):
        densegcrf.solve(inputs[0], tall, solver="direct")


def test_the_docstrings_example():
    assert doctest.testmod(dense) == (0, 1)
