"""Loads the native library. This mirrors `c_api.h`; ctypes releases the GIL for each call."""

from __future__ import annotations

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_double, c_int64, c_void_p
from pathlib import Path

from densegcrf.errors import SetupError

METHODS = {"auto": 0, "direct": 1, "cg": 2}
MAX_DIRECT_DIMENSION = 4096
DENSE, SPARSE, FACTORED = range(3)


class NonFiniteGradient(ValueError):
    """The gradient by x holds NaN or infinity, or the gradients that it leads to would."""


_ERRORS = {1: ValueError, 2: RuntimeError, 3: MemoryError, 4: NonFiniteGradient}
Addresses = c_void_p * 3


class Problem(ctypes.Structure):
    _fields_ = (
        ("model", c_int64),
        ("is_double", c_int64),
        ("batch", c_int64),
        ("labels", c_int64),
        ("height", c_int64),
        ("width", c_int64),
        ("dimension", c_int64),
        ("channels", c_int64),
        ("neighbors", c_int64),
        ("potts", c_int64),
        ("method", c_int64),
        ("max_steps", c_int64),
        ("lam", c_double),
        ("tolerance", c_double),
        ("coupling", c_double),
        ("gemv", c_void_p),
    )


@functools.lru_cache(maxsize=None)
def load() -> ctypes.CDLL:
    """The library, with its functions' types declared."""
    path = Path(__file__).with_name("libdensegcrf.so")
    if not path.exists():
        raise SetupError(f"{path} hasn't been built. Install densegcrf with pip.")
    native = ctypes.CDLL(str(path))
    native.densegcrf_solve.argtypes = (POINTER(Problem), *[c_void_p] * 3, POINTER(c_void_p))
    native.densegcrf_backward.argtypes = [c_void_p] * 5
    native.densegcrf_report.argtypes = [c_void_p] * 2
    native.densegcrf_free.argtypes = [c_void_p]
    native.densegcrf_last_error.restype = c_char_p
    return native


def error_from(code: int) -> Exception:
    """The exception for what a failed call returned."""
    kind: type[Exception] = _ERRORS[code]
    return kind(load().densegcrf_last_error().decode(errors="replace"))


def instruction_set() -> str:
    """The CPU kernels in use: "avx512", "avx2" or "baseline"."""
    name = c_char_p()
    if code := load().densegcrf_hardware(ctypes.byref(name)):
        raise error_from(code)
    return (name.value or b"").decode()


@functools.lru_cache(maxsize=None)
def gemv_address(is_double: bool) -> int:
    """The address of the matrix-vector product in SciPy's BLAS."""
    from scipy.linalg import cython_blas  # Slow to import, and only conjugate gradients need it.

    capsule = cython_blas.__pyx_capi__["dgemv" if is_double else "sgemv"]
    name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return int(pointer(capsule, name(capsule)))
