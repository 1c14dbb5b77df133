"""Sharpens scores along a photo's edges. This mirrors `refine/c_api.h`."""

from __future__ import annotations

import ctypes
from ctypes import c_double, c_int64, c_void_p
from typing import TYPE_CHECKING, NamedTuple, Sequence

import numpy as np

from densegcrf.core import library

if TYPE_CHECKING:
    from numpy.typing import NDArray

_OUT_OF_MEMORY = 3


class CoarseScores(NamedTuple):
    """Log-probabilities, L x h x w, with (i, j) centred on pixel first + (i, j) * step."""

    values: NDArray[np.float32]
    first: Sequence[float]
    step: Sequence[float]

    @classmethod
    def spanning(cls, values: NDArray[np.float32], size: Sequence[int]) -> CoarseScores:
        step = [side / count for side, count in zip(size, values.shape[1:])]
        return cls(values, [(each - 1) / 2 for each in step], step)


class _Axis(ctypes.Structure):
    _fields_ = (("count", c_int64), ("first", c_double), ("step", c_double))


class _Scores(ctypes.Structure):
    _fields_ = (("values", c_void_p), ("axes", _Axis * 2))


class _Refinement(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("labels", "height", "width")),
        ("photo", c_void_p),
        ("grids", _Scores * 2),
        ("settings", c_double * 4),
    )


def sharpen(
    photo: NDArray[np.uint8],
    grids: Sequence[CoarseScores],
    settings: tuple[float, float, float, float],
    planes: Sequence[NDArray[np.float32]],
) -> None:
    """Fills each label's plane, which is contiguous, with its probabilities.

    `grids` are the cells and perhaps a finer grid; `settings` are in the header's order.
    """
    photo = np.ascontiguousarray(photo, np.uint8)
    arrays = [np.ascontiguousarray(grid.values, np.float32) for grid in grids]
    scores = tuple(
        (array.ctypes.data, tuple(zip(array.shape[1:], grid.first, grid.step)))
        for array, grid in zip(arrays, grids)
    )
    problem = _Refinement(len(planes), *photo.shape[:2], photo.ctypes.data, scores, settings)
    addresses = (c_void_p * len(planes))(*(plane.ctypes.data for plane in planes))
    library.instruction_set()  # It explains a bad choice of kernels.
    code = library.load().densegcrf_refine(ctypes.byref(problem), addresses)
    if code == _OUT_OF_MEMORY:
        raise MemoryError("the refinement doesn't fit in memory. Use a smaller image.")
    if code:
        raise ValueError("each side of the photo and of the scores must be from 1 to 2^24.")
