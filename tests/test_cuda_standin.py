"""The CUDA back end, kernels included, built by the host compiler against tests/cuda/standin."""

import os
import sys
from pathlib import Path

import pytest

from commands import execute

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in switches stacks as glibc allows")
def test_the_cuda_back_end_agrees_with_the_reference(tmp_path):
    sources = [
        *ROOT.glob("src/densegcrf/*.cpp"),
        *ROOT.glob("src/densegcrf/cuda/*.cu"),
        *ROOT.glob("tests/cuda/**/*.cpp"),
    ]
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror"]
    includes = [f"-I{ROOT / 'include'}", f"-I{ROOT / 'tests/cuda/standin'}"]
    program = tmp_path / "check"
    execute([os.environ.get("CXX", "c++"), *flags, *includes, "-x", "c++", *sources, "-o", program])
    assert execute([program, "--quick"]).stdout.endswith("39 passed, 0 failed\n")
