"""The hand-written kernels under AddressSanitizer, for each instruction set that is here."""

import os
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from cmake import CMAKE_BIN_DIR

from commands import environment, execute

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it preloads GCC's sanitizer")
NATIVE = Path(__file__).with_name("native")
# New memory is filled with NaN, so that reading it before writing it shows too.
OPTIONS = "detect_leaks=0:malloc_fill_byte=255:max_malloc_fill_size=100000000"


@pytest.fixture(scope="module")
def build():
    """In the clone, where a compiler cache sees the same relative paths in every run."""
    parent, cmake = NATIVE.parents[1] / "build", Path(CMAKE_BIN_DIR, "cmake")
    parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        execute([cmake, "-S", NATIVE, "-B", folder])
        execute([cmake, "--build", folder, "--parallel", "2"])
        yield Path(folder)


def run(command, simd, status=0, **changes):
    variables = environment(
        ASAN_OPTIONS=OPTIONS,
        DENSEGCRF_SIMD=simd,
        OMP_NUM_THREADS="3",
        OMP_WAIT_POLICY="passive",
        OPENBLAS_NUM_THREADS="1",
        **changes,
    )
    return execute(command, status, env=variables)


def solves(build, simd, *arguments, status=0):
    """Python has no C++ library of its own, and the sanitizer must find one as it starts."""
    compiler = os.environ.get("CXX", "c++").split()
    preloaded = " ".join(
        execute([*compiler, f"-print-file-name={name}"]).stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    command = [sys.executable, NATIVE / "random_solves.py", build / "core/libdensegcrf.so"]
    return run([*command, *arguments], simd, status, LD_PRELOAD=preloaded)


def norms(result, simd):
    used, *lines = result.stdout.split()
    if used != simd:
        assert simd != "baseline"
        pytest.skip(f"this processor has no {simd}")
    values = np.array(lines, float)
    assert values.size > 300
    assert np.isfinite(values).all()
    return values


@pytest.fixture(scope="module")
def ordinary_solves():
    return runpy.run_path(str(NATIVE / "random_solves.py"))["norms"]()


@pytest.fixture(scope="module")
def baseline_streams(build):
    return norms(run([build / "random_streams"], "baseline"), "baseline")


@pytest.mark.parametrize("simd", ["baseline", "avx2", "avx512"])
def test_solves_and_cuts_stay_in_their_arrays(build, ordinary_solves, simd):
    np.testing.assert_allclose(norms(solves(build, simd), simd), ordinary_solves, 1e-3, 1e-6)


@pytest.mark.parametrize("simd", ["avx2", "avx512"])
def test_streams_stay_in_their_arrays(build, baseline_streams, simd):
    result = run([build / "random_streams"], simd)
    np.testing.assert_allclose(norms(result, simd), baseline_streams, 1e-2)


def test_an_overflow_of_one_number_is_caught(build):
    assert "heap-buffer-overflow" in solves(build, "avx512", "overflow", status=1).stderr
