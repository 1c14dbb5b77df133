"""The CUDA back end, kernels included, built by the host compiler against tests/cuda/standin."""

import os
import sys
from pathlib import Path

import pytest

from commands import execute

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in switches stacks as glibc allows")
def test_the_cuda_back_end_agrees_with_the_reference(tmp_path):
    patterns = [*(ROOT / "cmake/cuda_sources.txt").read_text().split(), "tests/cuda/**/*.cpp"]
    sources = [path for pattern in patterns for path in ROOT.glob(pattern)]
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror"]
    flags += ["-Iinclude", "-Itests/cuda/standin", "-x", "c++", "-c"]
    compiler = f"{os.getenv('CMAKE_CXX_COMPILER_LAUNCHER', '')} {os.getenv('CXX', 'c++')}".split()
    program, objects = tmp_path / "check", [tmp_path / f"{n}.o" for n in range(len(sources))]
    for source, target in zip(sources, objects):
        execute([*compiler, *flags, source.relative_to(ROOT), "-o", target], cwd=ROOT)
    execute([*compiler, *objects, "-o", program])
    assert execute([program, "--quick"]).stdout.endswith("51 passed, 0 failed\n")
