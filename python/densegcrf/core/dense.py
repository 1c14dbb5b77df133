"""The dense G-CRF on NumPy arrays. It needs no Caffe."""

from __future__ import annotations

import ctypes
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from densegcrf.core import library, results
from densegcrf.core.handle import Handle, describe

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_FLOAT = np.dtype(np.float32)
_DOUBLE = np.dtype(np.float64)


class Solution:
    """The result of `solve`.

    Attributes:
        x: The scores, shaped like the unary scores. Changing them doesn't affect `backward`.
    """

    def __init__(self, x: NDArray[Any], embeddings: NDArray[Any], handle: Handle) -> None:
        self.x = x
        self._shape = x.shape
        self._embeddings = embeddings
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
        """Turns a loss's gradient by x into its gradients by the unary scores and the embeddings.

        Raises ValueError if the embeddings have been overwritten since the solve.
        """
        embeddings = self._embeddings
        grad_x = _prepared(np.asarray(grad_x), embeddings.dtype)
        if grad_x.shape != self._shape:
            raise ValueError(f"grad_x must have x's shape, {self._shape}, not {grad_x.shape}.")
        grad_unary = np.empty(self._shape, embeddings.dtype)
        grad_embeddings = results.empty(embeddings.shape, embeddings.dtype)
        self._handle.backward(
            _address(embeddings), _address(grad_x), _address(grad_unary), _address(grad_embeddings)
        )
        return grad_unary, grad_embeddings


def solve(
    unary: ArrayLike,
    embeddings: ArrayLike,
    lam: float = 1.0,
    solver: str = "auto",
    *,
    tolerance: float | None = None,
    max_steps: int = 10000,
) -> Solution:
    """Solves (A'A + lam I) x = B for each image: Eq. 7 of "Deep, Dense, and Low-Rank Gaussian
    Conditional Random Fields".

    The result is float32 if neither input needs more, and float64 otherwise.

    Args:
        unary: B, as n x L x H x W.
        embeddings: A, as n x (D*L) x H x W, with channel d*L + l.
        lam: Any positive number.
        solver: "direct", "cg", or "auto", which is "direct" up to D = 4096.
        tolerance: For "cg", the bound on x's relative error: by default 1e-6 in float32, and
            1e-10 in float64.
        max_steps: For "cg", the most steps to take.

    Raises:
        ValueError: A shape or an option is wrong, or an input isn't finite.
        RuntimeError: The system can't be solved accurately.

    Example:
        >>> solve([[[[3.0, 0.0]]]], [[[[1.0, -1.0]]]]).x.round(6).tolist()
        [[[[2.0, 1.0]]]]
    """
    unary, embeddings = np.asarray(unary), np.asarray(embeddings)
    dtype = _result_type(unary.dtype, embeddings.dtype)
    problem = describe(
        unary.shape, embeddings.shape, dtype is _DOUBLE, float(lam), solver, tolerance, max_steps
    )
    unary, embeddings = _prepared(unary, dtype), _prepared(embeddings, dtype)
    x = np.empty(unary.shape, dtype)
    handle = Handle(
        library.load(False), problem, _address(unary), _address(embeddings), _address(x)
    )
    return Solution(x, embeddings, handle)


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
    return np.require(array, dtype, "CA")


def _address(array: NDArray[Any]) -> int:
    try:  # A fifth of the time, which small solves notice.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # Read-only, or empty.
        return array.ctypes.data
