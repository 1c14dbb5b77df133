"""DenseGCRFLayer<double>, through a small C++ program."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import reference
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

    def run(options, shape, problems):
        """x, dB, dA and the count of allocations, with a row for each problem."""
        command = [program, os.environ["DENSEGCRF_PLUGIN"], options, *map(str, shape)]
        stream = b"".join(array.tobytes() for inputs in problems for array in inputs)
        output = subprocess.run(command, input=stream, stdout=subprocess.PIPE, check=True).stdout
        size = problems[0][0].size
        return np.split(np.frombuffer(output).reshape(len(problems), -1), [size, 2 * size, -1], 1)

    return run


@pytest.mark.parametrize("options", OPTIONS)
def test_gradients_agree_with_finite_differences(probe, options):
    shape = (2, 3, 2, 3, 2)
    options += " lambda: 0.7 reference_pixels: 4"
    unary, embeddings, grad_x = problem(shape, 10, dtype=float)
    point = np.concatenate([unary.ravel(), embeddings.ravel()])

    def outputs(points):
        return probe(options, shape, [(*np.split(row, [unary.size]), grad_x) for row in points])

    def losses(points):
        return outputs(points)[0] @ grad_x.ravel()

    slopes = np.split(reference.slope(losses, point, np.eye(point.size)), [unary.size])
    for gradient, expected in zip(outputs([point])[1:3], slopes):
        assert error(gradient[0], expected) < 1e-6


@pytest.mark.parametrize("options", OPTIONS)
def test_a_repeated_call_is_exact_and_allocates_nothing(probe, options):
    shape = (3, 40, 3, 19, 19)
    inputs = problem(shape, dtype=float)
    *results, allocations = probe(options, shape, [inputs])
    for result, expected in zip(results, reference.dense(*inputs)):
        assert error(result[0], expected.ravel()) < 1e-11
    assert allocations == 0
