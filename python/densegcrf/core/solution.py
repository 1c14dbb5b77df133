"""What the solvers on NumPy arrays share: preparing the arrays, and the solution."""

from __future__ import annotations

import ctypes
import functools
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from densegcrf.core import library, results
from densegcrf.core.handle import Handle

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_FLOAT = np.dtype(np.float32)
_DOUBLE = np.dtype(np.float64)


class Solution:
    """The result of `solve` or `solve_sparse`.

    Attributes:
        x: The scores, shaped like the unary scores. Changing them doesn't affect `backward`.
    """

    def __init__(self, x: NDArray[Any], pairwise: NDArray[Any], handle: Handle) -> None:
        self.x = x
        self._shape = x.shape
        self._pairwise = pairwise
        self._handle = handle

    @property
    def steps(self) -> list[int]:
        """For each image, the steps of refinement or of conjugate gradients that it took."""
        return self._handle.report()[0]

    @property
    def residuals(self) -> list[float]:
        """For each image, the residual, scaled to estimate x's relative error from above."""
        return self._handle.report()[1]

    def backward(self, grad_x: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
        """Turns a loss's gradient by x into its gradients by the solver's two inputs: the unary
        scores, and the embeddings or weights.

        Raises ValueError if the second input has been overwritten since the solve.
        """
        pairwise = self._pairwise
        grad_x = _prepared(np.asarray(grad_x), pairwise.dtype)
        if grad_x.shape != self._shape:
            raise ValueError(f"grad_x must have x's shape, {self._shape}, not {grad_x.shape}.")
        grad_unary = np.empty(self._shape, pairwise.dtype)
        grad_pairwise = results.empty(pairwise.shape, pairwise.dtype)
        self._handle.backward(
            _address(pairwise), _address(grad_x), _address(grad_unary), _address(grad_pairwise)
        )
        return grad_unary, grad_pairwise


def solve_arrays(
    unary: ArrayLike, pairwise: ArrayLike, describe: Callable[..., library.Problem], *options: Any
) -> Solution:
    """Solves the problem that describe(both shapes, is_double, *options) gives."""
    unary, pairwise = np.asarray(unary), np.asarray(pairwise)
    dtype = _result_type(unary.dtype, pairwise.dtype)
    problem = describe(unary.shape, pairwise.shape, dtype is _DOUBLE, *options)
    unary, pairwise = _prepared(unary, dtype), _prepared(pairwise, dtype)
    x = np.empty(unary.shape, dtype)
    handle = Handle(library.load(False), problem, _address(unary), _address(pairwise), _address(x))
    return Solution(x, pairwise, handle)


@functools.lru_cache(maxsize=64)
def _result_type(*types: np.dtype[Any]) -> np.dtype[Any]:
    for dtype in types:
        if dtype.kind not in "fiub":
            raise ValueError(f"the arrays must hold real numbers, not {dtype}.")
    return _FLOAT if np.result_type(_FLOAT, *types) == _FLOAT else _DOUBLE


def _prepared(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.dtype is dtype and array.flags.carray:
        return array
    _result_type(array.dtype)
    return np.require(array, dtype, ("C", "A"))


def _address(array: NDArray[Any]) -> int:
    try:  # A fifth of the time, which small solves notice.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # Read-only, or empty.
        return array.ctypes.data
