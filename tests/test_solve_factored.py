"""`solve_factored`, against a convolution and a dense solve in float64."""

import os
import subprocess
import sys

import numpy as np
import pytest

import reference
from densegcrf import solve_factored
from densegcrf.core.handle import Handle, describe_factored
from densegcrf.core.library import NonFiniteGradient
from reference import error, factored_problem

# n, C, D, L, H, W: from FF', from half of FF', from blocks of A, and with D beyond A's rank.
ROUTES = [
    (2, 40, 12, 5, 17, 19),
    (1, 150, 33, 7, 23, 23),
    (3, 200, 6, 2, 9, 17),
    (1, 5, 40, 3, 13, 11),
]


def check(*inputs, lam=1.0, bound=1e-5):
    solution = solve_factored(*inputs[:4], lam)
    x, *gradients = reference.factored(*inputs, lam)
    assert error(solution.x, x) < bound
    for found, expected in zip(solution.backward(inputs[4]), gradients, strict=True):
        assert found is None if expected is None else error(found, expected) < 10 * bound
    return solution


@pytest.mark.parametrize("shape", ROUTES)
@pytest.mark.parametrize("kind", reference.FACTORED_KINDS)
def test_accuracy(shape, kind):
    for stiffness in (1, 1e4, 1e8):
        check(*factored_problem(shape, stiffness, kind))


@pytest.mark.parametrize("shape", ROUTES)
def test_the_factor_is_right(shape):
    """Refinement would mend a slightly wrong one, but only with more steps."""
    inputs = factored_problem(shape, 10, dtype=np.float64)
    assert max(check(*inputs, bound=1e-12).steps) == 1
    assert max(check(*factored_problem(shape, 1)).steps) == 1


@pytest.mark.parametrize("kind", ["cancelling", "cancelling bias"])
def test_weights_that_cancel_beyond_what_the_features_gram_matrix_can_show(kind):
    check(*factored_problem(ROUTES[0], 1e8, kind, cancel=1e5))


def test_odd_shapes():
    random = np.random.default_rng(0)
    for seed in range(30):
        shape = np.exp(random.random(6) * np.log([4, 150, 40, 15, 30, 30])).astype(int)
        unary, features, weight, bias, grad_x = factored_problem(shape, seed=seed)
        check(unary, features, weight, bias if seed % 2 else None, grad_x, lam=0.3)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_any_scale_of_features_and_gradients(scale):
    unary, features, weight, bias, grad_x = factored_problem(ROUTES[0])
    check(unary, features * scale, weight / scale, bias, grad_x)
    check(unary, features, weight, bias, grad_x * scale)


def test_zeros_and_empty_batches():
    unary, features, weight, bias, grad_x = factored_problem(ROUTES[0])
    check(unary, features, 0 * weight, 0 * bias, grad_x)
    check(0 * unary, 0 * features, weight, None, grad_x)
    gradients = solve_factored(unary[:0], features[:0], weight, bias).backward(grad_x[:0])
    assert error(gradients[2], 0 * weight) == error(gradients[3], 0 * bias) == 0


def test_a_handle_takes_a_coupling_and_gives_each_gradient_alone():
    *inputs, grad_x = factored_problem(ROUTES[0])
    unary, features, weight, bias = inputs
    x, *gradients = reference.factored(unary, features, 2 * weight, 2 * bias, grad_x)
    addresses = [array.ctypes.data for array in inputs]
    found = np.empty_like(unary)
    problem = describe_factored(*(array.shape for array in inputs), False, 1.0, 4.0)
    handle = Handle(problem, addresses[0], addresses[1:], found.ctypes.data)
    assert error(found, x) < 1e-5
    for index, scale in enumerate([1, 1, 2, 2]):
        found = np.empty_like(inputs[index])
        outputs = [found.ctypes.data if i == index else None for i in range(4)]
        handle.backward(addresses[1:], grad_x.ctypes.data, outputs[0], outputs[1:])
        assert error(found, scale * gradients[index]) < 1e-4
    handle.close()
    with pytest.raises(ValueError, match="has been freed"):
        handle.report()


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, lambda array: array * np.nan, "unary scores of image 0 hold NaN"),
        (1, lambda array: array * np.inf, "features of image 0 hold NaN"),
        (2, lambda array: array * np.nan, "weight and the bias hold NaN"),
        (3, lambda array: array * np.inf, "weight and the bias hold NaN"),
        (1, lambda array: array[..., 1:], "features n x C x H x W"),
        (2, lambda array: array[1:], r"weight must be \(D\*L\) x C, with L = 5 and C = 40"),
        (2, lambda array: array.T, "weight must be"),
        (3, lambda array: array[1:], "each of the weight's 60 rows"),
    ],
)
def test_bad_input(index, change, message):
    inputs = factored_problem(ROUTES[0])[:4]
    inputs[index] = change(inputs[index])
    with pytest.raises(ValueError, match=message) as caught:
        solve_factored(*inputs)
    assert caught.type is ValueError


def test_a_hopeless_system_is_refused():
    with pytest.raises(RuntimeError, match="ill-conditioned"):
        solve_factored(*factored_problem(ROUTES[3], 1e18)[:4])


def test_bad_backward_passes():
    unary, features, weight, bias, grad_x = factored_problem(ROUTES[0])
    solution = solve_factored(unary * 1e10, features, weight, bias)
    for scale, message in [(np.inf, "hold NaN"), (1e32, "too large")]:
        with pytest.raises(NonFiniteGradient, match=message):
            solution.backward(grad_x * scale)
    assert (
        error(solution.backward(grad_x)[0], solve_factored(grad_x, features, weight, bias).x) < 1e-5
    )
    features[1, 7, 3, 3] += 1e-3
    with pytest.raises(ValueError, match="features of image 1 have changed"):
        solution.backward(grad_x)


@pytest.mark.parametrize(("kernels", "threads"), [("baseline", 1), ("avx2", 2), ("avx512", 3)])
def test_other_kernels_and_threads(kernels, threads):
    script = """if True:
        from test_solve_factored import ROUTES, check, factored_problem
        for shape in [*ROUTES, (3, 300, 5, 3, 31, 33), (1, 9, 3, 35, 128, 176)]:
            check(*factored_problem(shape, 1e8))
            assert max(check(*factored_problem(shape, 1)).steps) == 1"""
    settings = {"DENSEGCRF_SIMD": kernels, "OMP_NUM_THREADS": str(threads)}
    settings |= {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
