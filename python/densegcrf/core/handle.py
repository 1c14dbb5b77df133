"""A solve on raw addresses, which any array library can be put in front of."""

from __future__ import annotations

import ctypes
import functools
from typing import NoReturn, Sequence

from densegcrf.core import library

_EMBEDDINGS = "embeddings n x (D*L) x H x W"
_WEIGHTS = "weights n x C x H x W"


@functools.lru_cache(maxsize=64)
def describe(
    unary_shape: Sequence[int],
    embeddings_shape: Sequence[int],
    is_double: bool,
    lam: float,
    solver: str,
    tolerance: float | None,
    max_steps: int,
) -> library.Problem:
    """Checks the shapes and the solver's name. The native library checks the rest.

    Callers share the result, so they must copy it to change it.
    """
    if len(unary_shape) != 4 or len(embeddings_shape) != 4:
        _refuse_shapes(unary_shape, embeddings_shape, _EMBEDDINGS)
    batch, labels, height, width = unary_shape
    dimension = embeddings_shape[1] // labels if labels else 0
    if embeddings_shape != (batch, dimension * labels, height, width):
        _refuse_shapes(unary_shape, embeddings_shape, _EMBEDDINGS)
    method = library.METHODS.get(str(solver).lower())
    if method is None:
        raise ValueError(f"solver must be 'auto', 'direct' or 'cg', not {solver!r}.")
    iterative = method == library.METHODS["cg"] or dimension > library.MAX_DIRECT_DIMENSION
    return library.Problem(
        is_double,
        batch,
        dimension,
        labels * height * width,
        method,
        max_steps,
        lam,
        tolerance or 0,
        library.gemv_address(is_double) if iterative else None,
    )


@functools.lru_cache(maxsize=64)
def describe_sparse(
    unary_shape: Sequence[int],
    weights_shape: Sequence[int],
    is_double: bool,
    lam: float,
    neighbors: int,
    potts: bool,
    tolerance: float | None,
    max_steps: int,
) -> library.Problem:
    """The same for the sparse model."""
    if len(unary_shape) != 4 or len(weights_shape) != 4:
        _refuse_shapes(unary_shape, weights_shape, _WEIGHTS)
    batch, labels, height, width = unary_shape
    if weights_shape != (batch, weights_shape[1], height, width):
        _refuse_shapes(unary_shape, weights_shape, _WEIGHTS)
    if neighbors not in (4, 8, 12):
        raise ValueError(f"neighbors must be 4, 8 or 12, but is {neighbors!r}.")
    return library.Problem(
        is_double,
        batch,
        weights_shape[1],
        max_steps=max_steps,
        lam=lam,
        tolerance=tolerance or 0,
        is_sparse=True,
        labels=labels,
        height=height,
        width=width,
        neighbors=int(neighbors),
        potts=bool(potts),
    )


def _refuse_shapes(unary: Sequence[int], pairwise: Sequence[int], expected: str) -> NoReturn:
    raise ValueError(
        f"unary must be n x L x H x W and {expected}, but they are {tuple(unary)} and "
        f"{tuple(pairwise)}. For one image, add an axis: array[None]."
    )


class Handle:
    """Owns the native state of one solve: what it prepared, and its own copy of x."""

    __slots__ = ("_batch", "_native", "_pointer")

    def __init__(
        self, native: ctypes.CDLL, problem: library.Problem, unary: int, pairwise: int, x: int
    ) -> None:
        self._native, self._pointer, self._batch = native, ctypes.c_void_p(), problem.batch
        if code := native.densegcrf_solve(problem, unary, pairwise, x, self._pointer):
            raise library.error_from(native, code)

    def backward(
        self, pairwise: int, grad_x: int, grad_unary: int | None, grad_pairwise: int | None
    ) -> None:
        if code := self._native.densegcrf_backward(
            self._pointer, pairwise, grad_x, grad_unary, grad_pairwise
        ):
            raise library.error_from(self._native, code)

    def report(self) -> tuple[list[int], list[float]]:
        """Each image's steps, and each image's residual."""
        pairs = (ctypes.c_double * (2 * self._batch))()
        self._native.densegcrf_report(self._pointer, pairs)
        return [int(steps) for steps in pairs[::2]], pairs[1::2]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a solution can't be copied or pickled. Keep its x, or solve again.")

    def __del__(self) -> None:
        self._native.densegcrf_free(self._pointer)
