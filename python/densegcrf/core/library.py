"""Loads the native library. This mirrors `c_api.h`; ctypes releases the GIL for each call."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_char_p, c_double, c_int64, c_void_p
from pathlib import Path

METHODS = {"auto": 0, "direct": 1, "cg": 2}
MAX_DIRECT_DIMENSION = 4096
_ERRORS = {1: ValueError, 2: RuntimeError, 3: MemoryError}


class Problem(ctypes.Structure):
    _fields_ = (
        ("is_double", c_int64),
        ("batch", c_int64),
        ("dimension", c_int64),
        ("size", c_int64),
        ("method", c_int64),
        ("max_steps", c_int64),
        ("lam", c_double),
        ("tolerance", c_double),
        ("gemv", c_void_p),
    )


native = ctypes.CDLL(str(Path(__file__).with_name("libdensegcrf.so")))
native.densegcrf_solve.argtypes = (
    ctypes.POINTER(Problem),
    *[c_void_p] * 3,
    ctypes.POINTER(c_void_p),
)
native.densegcrf_backward.argtypes = [c_void_p] * 5
native.densegcrf_report.argtypes = [c_void_p] * 2
native.densegcrf_free.argtypes = [c_void_p]
native.densegcrf_last_error.restype = c_char_p


def check(code: int) -> None:
    """Raises the error, if any, that a native call returned."""
    if code:
        raise _ERRORS[code](native.densegcrf_last_error().decode(errors="replace"))


def instruction_set() -> str:
    """The kernels in use: "avx512", "avx2" or "baseline"."""
    name = c_char_p()
    check(native.densegcrf_instruction_set(ctypes.byref(name)))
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
