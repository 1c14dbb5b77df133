"""densegcrf.solve takes arrays as they come, and never answers wrongly in silence."""

import copy
import gc
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference
from commands import environment, execute
from densegcrf import solve
from reference import error, problem

both_solvers = pytest.mark.parametrize("solver", ["direct", "cg"])


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    "store",
    [
        np.asfortranarray,
        read_only,
        unaligned,
        lambda array: np.repeat(array, 2, 3)[..., ::2],
        lambda array: array.astype(">f4"),
    ],
)
def test_storage_does_not_matter(store):
    unary, embeddings, grad_x = problem((2, 5, 3, 4, 6))
    plain, stored = solve(unary, embeddings), solve(store(unary), store(embeddings))
    np.testing.assert_array_equal(stored.x, plain.x)
    np.testing.assert_array_equal(stored.backward(store(grad_x))[1], plain.backward(grad_x)[1])


@pytest.mark.parametrize(
    ("unary", "embeddings", "result"),
    [("f4", "f8", "f8"), ("f2", "f2", "f4"), ("u1", "f4", "f4"), ("i4", "i4", "f8")],
)
def test_no_precision_is_lost_to_conversion(unary, embeddings, result):
    assert solve(np.ones((1, 1, 2, 2), unary), np.ones((1, 3, 2, 2), embeddings)).x.dtype == result


def test_an_empty_batch():
    solution = solve(np.ones((0, 2, 3, 3)), np.ones((0, 4, 3, 3)))
    assert solution.backward(solution.x)[1].shape == (0, 4, 3, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unary": np.ones((2, 3, 3))}, "n x L x H x W"),
        ({"embeddings": np.ones((1, 5, 3, 3))}, r"\(1, 5, 3, 3\)"),
        ({"embeddings": np.ones((1, 4, 3, 4))}, r"\(1, 4, 3, 4\)"),
        ({"embeddings": np.ones((1, 0, 3, 3))}, "at least 1"),
        ({"unary": np.ones((1, 2, 3, 3), complex)}, "real numbers"),
        ({"lam": 0}, "lambda must be positive"),
        ({"lam": np.nan}, "lambda must be positive"),
        ({"solver": "lu"}, "'auto', 'direct' or 'cg'"),
        ({"tolerance": -1}, "tolerance"),
        ({"max_steps": 0}, "max_steps"),
        ({"max_steps": 2**40}, "max_steps"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        solve(**{"unary": np.ones((1, 2, 3, 3)), "embeddings": np.ones((1, 4, 3, 3)), **changes})


@both_solvers
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("which", "name"), [(0, "unary scores"), (1, "embeddings"), (2, "gradients")]
)
def test_non_finite_inputs_are_named(solver, value, which, name):
    inputs = problem((3, 50, 2, 17, 17))
    inputs[which][2, -1, -1, -1] = value
    with pytest.raises(ValueError, match=f"{name} of image 2 hold NaN or infinity"):
        solve(*inputs[:2], solver=solver).backward(inputs[2])


def test_hard_systems_are_refused():
    with pytest.raises(RuntimeError, match=r"did not converge.*after 5 steps.*AUTO"):
        solve(*problem((1, 30, 2, 9, 9), 1e4)[:2], solver="cg", max_steps=5)
    with pytest.raises(RuntimeError, match="ill-conditioned"):
        solve(*problem((1, 30, 2, 9, 9), 1e16, "deficient")[:2])


def test_a_result_that_overflows_is_refused():
    unary, embeddings, grad_x = problem((1, 3, 2, 4, 4), lam=1e-10)
    with pytest.raises(ValueError, match="too large"):
        solve(unary * np.float32(1e30), embeddings, 1e-10)
    with pytest.raises(ValueError, match="too large"):
        solve(unary * np.float32(1e15), embeddings, 1e-10).backward(grad_x * np.float32(1e15))


def nudge(a):
    a[1, -1, -1, -1] += 1e-3 * a.std()


def swap_rows(a):
    a[0, :4] = a[0, [2, 3, 0, 1]]


@both_solvers
@pytest.mark.parametrize("change", [nudge, swap_rows, lambda a: np.negative(a, a)])
def test_changed_embeddings_are_noticed(solver, change):
    unary, embeddings, grad_x = problem((2, 50, 2, 31, 31))
    solution = solve(0 * unary, embeddings, solver=solver)
    change(embeddings)
    with pytest.raises(ValueError, match="have changed since the forward pass"):
        solution.backward(grad_x)


@both_solvers
def test_a_solution_outlives_its_inputs_and_its_x(solver):
    unary, embeddings, grad_x = problem((1, 50, 2, 15, 15))
    expected = reference.dense(unary, embeddings, grad_x)
    solution = solve(unary, embeddings, solver=solver)
    unary[...] = solution.x[...] = 7
    del unary, embeddings
    gc.collect()
    solve(*problem((1, 50, 2, 15, 15), seed=1)[:2], solver=solver)
    assert error(solution.backward(grad_x)[1], expected[2]) < 1e-5
    with pytest.raises(ValueError, match="must have x's shape"):
        solution.backward(grad_x[0])
    with pytest.raises(TypeError, match="can't be copied"):
        copy.deepcopy(solution)


def test_calls_from_several_threads():
    inputs = [problem((1, 40 + 3 * seed, 3, 21, 21), seed=seed) for seed in range(8)]
    shared = solve(*inputs[0][:2])

    def work(index):
        unary, embeddings, grad_x = inputs[index % 8]
        return solve(unary, embeddings).backward(grad_x)[1], shared.backward(grad_x)[1]

    with ThreadPoolExecutor(4) as pool:
        for index, results in enumerate(pool.map(work, range(32))):
            assert all(map(np.array_equal, results, work(index)))


def threaded_solve():
    return solve(*problem((1, 64, 3, 31, 31))[:2]).x


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_hang():
    expected = threaded_solve()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert error(pool.apply_async(threaded_solve).get(60), expected) < 1e-5


THREADS = """
import os, numpy as np, densegcrf
count = lambda: len(os.listdir("/proc/self/task"))
before = count()
densegcrf.solve(np.ones((1, 4, 64, 64)), np.ones((1, 256, 64, 64)))
print(count() - before + 1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize("threads", ["1", "3"])
def test_omp_num_threads_is_honoured(threads):
    result = execute([sys.executable, "-c", THREADS], env=environment(OMP_NUM_THREADS=threads))
    assert result.stdout.strip() == threads


MEMORY = """
import re, numpy as np, densegcrf
peak = lambda: 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
unary, embeddings = np.ones((1, 4, 256, 256), "f4"), np.full((1, 512, 256, 256), 1e-3, "f4")
densegcrf.solve(unary[..., :2, :2], embeddings[..., :2, :2], solver="cg")
before = peak()
for solver in ("direct", "cg"):
    densegcrf.solve(unary, embeddings, solver=solver)
print((peak() - before) / embeddings.nbytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_the_embeddings_are_not_copied():
    result = execute([sys.executable, "-c", MEMORY], env=environment(OMP_NUM_THREADS="2"))
    assert float(result.stdout) < 0.2


def test_a_large_gradient_is_recycled_only_once_every_view_of_it_is_gone():
    random = np.random.default_rng(0)
    unary = random.standard_normal((1, 2, 256, 256), np.float32)
    solution = solve(unary, random.standard_normal((1, 64, 256, 256), np.float32))
    view = solution.backward(unary)[1][0, 3:5].T
    expected, address = view.copy(), view.ctypes.data
    other = solution.backward(-unary)[1]
    np.testing.assert_array_equal(view, expected)
    del view
    recycled = solution.backward(-unary)[1]
    assert recycled[0, 3:5].ctypes.data == address
    np.testing.assert_array_equal(recycled, other)
