"""What the solvers on NumPy arrays share: preparing the arrays, and the solution."""

from __future__ import annotations

import ctypes
import functools
from typing import TYPE_CHECKING, Any, Callable, Sequence

import numpy as np

from densegcrf.core import library, results
from densegcrf.core.handle import Handle

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_FLOAT = np.dtype(np.float32)
_DOUBLE = np.dtype(np.float64)


class Solution:
    """The result of `solve`, `solve_sparse` or `solve_factored`.

    Attributes:
        x: The scores, shaped like the unary scores. Changing them doesn't affect `backward`.
    """

    def __init__(
        self, x: NDArray[Any], pairwise: Sequence[NDArray[Any] | None], handle: Handle
    ) -> None:
        self.x = x
        self._shape, self._dtype = x.shape, x.dtype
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

    def backward(self, grad_x: ArrayLike) -> tuple[Any, ...]:
        """Turns a loss's gradient by x into its gradients by the solver's arrays, in their order.
        That of a missing bias is None.

        Raises ValueError if the second array has been overwritten since the solve.
        """
        dtype = self._dtype
        grad_x = _prepared(np.asarray(grad_x), dtype)
        if grad_x.shape != self._shape:
            raise ValueError(f"grad_x must have x's shape, {self._shape}, not {grad_x.shape}.")
        grad_unary = np.empty(self._shape, dtype)
        gradients = [None if a is None else results.empty(a.shape, dtype) for a in self._pairwise]
        self._handle.backward(
            _addresses(self._pairwise),
            _address(grad_x),
            _address(grad_unary),
            _addresses(gradients),
        )
        return (grad_unary, *gradients)


def solve_arrays(
    unary: ArrayLike,
    pairwise: Sequence[ArrayLike | None],
    describe: Callable[..., library.Problem],
    *options: Any,
) -> Solution:
    """Solves the problem that describe(*shapes, is_double, *options) gives. Only a third of the
    pairwise arrays, the bias, may be None."""
    unary = np.asarray(unary)
    arrays = [None if a is None and i == 2 else np.asarray(a) for i, a in enumerate(pairwise)]
    dtype = _result_type(unary.dtype, *[a.dtype for a in arrays if a is not None])
    shapes = [None if a is None else a.shape for a in arrays]
    problem = describe(unary.shape, *shapes, dtype is _DOUBLE, *options)
    unary = _prepared(unary, dtype)
    arrays = [None if a is None else _prepared(a, dtype) for a in arrays]
    x = np.empty(unary.shape, dtype)
    return Solution(x, arrays, Handle(problem, _address(unary), _addresses(arrays), _address(x)))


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


def _addresses(arrays: Sequence[NDArray[Any] | None]) -> list[int | None]:
    return [None if array is None else _address(array) for array in arrays]


def _address(array: NDArray[Any]) -> int:
    try:  # A fifth of the time, which small solves notice.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # Read-only, or empty.
        return array.ctypes.data
