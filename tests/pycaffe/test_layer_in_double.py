"""The G-CRF layers in double, through a small C++ program."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import reference
import sparse_reference
from reference import error, problem

OPTIONS = ["solver: DIRECT", "solver: CG tolerance: 1e-13"]


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    program = tmp_path_factory.mktemp("probe") / "layer_probe"
    source = Path(__file__).parents[1] / "native/layer_probe.cpp"
    libraries = Path(sys.prefix, "lib")
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-DCPU_ONLY", "-Wall", "-Werror"]
    paths = ["-isystem", f"{sys.prefix}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    links = ["-lcaffe", "-lglog", "-lprotobuf", "-ldl", "-Wl,--allow-shlib-undefined"]
    subprocess.run([*compiler, source, "-o", program, *paths, *links], check=True)

    def run(kind, options, shapes, problems):
        """x, dB, dA and the count of allocations, with a row for each problem."""
        sizes = map(str, (*shapes[0][:2], *shapes[1][1:]))
        command = [program, os.environ["DENSEGCRF_PLUGIN"], kind, options, *sizes]
        stream = b"".join(array.tobytes() for inputs in problems for array in inputs)
        output = subprocess.run(command, input=stream, stdout=subprocess.PIPE, check=True).stdout
        size = problems[0][0].size
        return np.split(np.frombuffer(output).reshape(len(problems), -1), [size, 2 * size, -1], 1)

    return run


def check_by_finite_differences(probe, kind, options, unary, pairwise, grad_x):
    shapes = unary.shape, pairwise.shape
    point = np.concatenate([unary.ravel(), pairwise.ravel()])

    def outputs(points):
        problems = [(*np.split(row, [unary.size]), grad_x) for row in points]
        return probe(kind, options, shapes, problems)

    def losses(points):
        return outputs(points)[0] @ grad_x.ravel()

    slopes = np.split(reference.slope(losses, point, np.eye(point.size)), [unary.size])
    for gradient, expected in zip(outputs([point])[1:3], slopes):
        assert error(gradient[0], expected) < 1e-6


def check_a_repeated_call(probe, kind, options, inputs, answers):
    *results, allocations = probe(kind, options, [array.shape for array in inputs], [inputs])
    for result, expected in zip(results, answers):
        assert error(result[0], expected.ravel()) < 1e-11
    assert allocations == 0


@pytest.mark.parametrize("options", OPTIONS)
def test_gradients_agree_with_finite_differences(probe, options):
    options += " lambda: 0.7 reference_pixels: 4"
    inputs = problem((2, 3, 2, 3, 2), 10, dtype=float)
    check_by_finite_differences(probe, "DenseGCRF", options, *inputs)


@pytest.mark.parametrize("options", OPTIONS)
def test_a_repeated_call_is_exact_and_allocates_nothing(probe, options):
    inputs = problem((3, 40, 3, 19, 19), dtype=float)
    check_a_repeated_call(probe, "DenseGCRF", options, inputs, reference.dense(*inputs))


@pytest.mark.parametrize("potts", [False, True])
def test_the_sparse_layer(probe, potts):
    options = f"neighbors: 12 potts: {str(potts).lower()} tolerance: 1e-12"
    inputs = sparse_reference.problem((1, 3, 3, 3), 12, potts, dtype=float)
    check_by_finite_differences(probe, "SparseGCRF", options, *inputs)
    inputs = sparse_reference.problem((1, 11, 11, 17), 12, potts, 0.1, dtype=float)
    answers = sparse_reference.dense(*inputs, 1, 12, potts)
    check_a_repeated_call(probe, "SparseGCRF", options, inputs, answers)
