"""A solve on raw addresses, which any array library can be put in front of."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NoReturn, Optional, Sequence

from densegcrf.core import library

_EMBEDDINGS = "embeddings n x (D*L) x H x W"
_WEIGHTS = "weights n x C x H x W"
_FEATURES = "features n x C x H x W"
Addresses = Sequence[Optional[int]]


@functools.lru_cache(maxsize=64)
def describe(
    unary_shape: Sequence[int],
    embeddings_shape: Sequence[int],
    is_double: bool,
    lam: float,
    solver: str,
    tolerance: float | None,
    max_steps: int,
    coupling: float = 1.0,
) -> library.Problem:
    """Checks the shapes and the solver's name. The native library checks the rest.

    Callers share the result, so they must copy it to change it.
    """
    _require_one_grid(unary_shape, embeddings_shape, _EMBEDDINGS)
    labels = unary_shape[1]
    dimension = embeddings_shape[1] // labels if labels else 0
    if embeddings_shape[1] != dimension * labels:
        _refuse_shapes(unary_shape, embeddings_shape, _EMBEDDINGS)
    method = library.METHODS.get(str(solver).lower())
    if method is None:
        raise ValueError(f"solver must be 'auto', 'direct' or 'cg', not {solver!r}.")
    iterative = method == library.METHODS["cg"] or dimension > library.MAX_DIRECT_DIMENSION
    return library.Problem(
        library.DENSE,
        is_double,
        *unary_shape,
        dimension=dimension,
        method=method,
        max_steps=max_steps,
        lam=lam,
        tolerance=tolerance or 0,
        coupling=coupling,
        gemv=library.gemv_address(is_double) if iterative else None,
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
    _require_one_grid(unary_shape, weights_shape, _WEIGHTS)
    if neighbors not in (4, 8, 12):
        raise ValueError(f"neighbors must be 4, 8 or 12, but is {neighbors!r}.")
    return library.Problem(
        library.SPARSE,
        is_double,
        *unary_shape,
        channels=weights_shape[1],
        neighbors=int(neighbors),
        potts=bool(potts),
        max_steps=max_steps,
        lam=lam,
        tolerance=tolerance or 0,
        coupling=1,
    )


@functools.lru_cache(maxsize=64)
def describe_confident(
    unary_shape: Sequence[int],
    weights_shape: Sequence[int],
    confidence_shape: Sequence[int],
    *options: Any,
) -> library.Problem:
    """The same for the sparse model with a confidence."""
    problem = describe_sparse(unary_shape, weights_shape, *options)
    require_confidence_shape(unary_shape, confidence_shape)
    return problem


def require_confidence_shape(unary: Sequence[int], confidence: Sequence[int]) -> None:
    if tuple(confidence) != (unary[0], 1, *unary[2:]):
        _refuse_shapes(unary, confidence, "confidence n x 1 x H x W")


@functools.lru_cache(maxsize=64)
def describe_factored(
    unary_shape: Sequence[int],
    features_shape: Sequence[int],
    weight_shape: Sequence[int],
    bias_shape: Sequence[int] | None,
    is_double: bool,
    lam: float,
    coupling: float = 1.0,
) -> library.Problem:
    """The same for embeddings that are a 1x1 convolution of the features."""
    _require_one_grid(unary_shape, features_shape, _FEATURES)
    labels, channels = unary_shape[1], features_shape[1]
    dimension = weight_shape[0] // labels if labels and weight_shape else 0
    rows = dimension * labels
    if weight_shape not in ((rows, channels), (rows, channels, 1, 1)):
        raise ValueError(
            f"weight must be (D*L) x C, with L = {labels} and C = {channels}, but it is "
            f"{tuple(weight_shape)}."
        )
    if bias_shape not in (None, (rows,)):
        raise ValueError(
            f"bias must have one entry for each of the weight's {rows} rows, but its shape is "
            f"{tuple(bias_shape or ())}."
        )
    return library.Problem(
        library.FACTORED,
        is_double,
        *unary_shape,
        dimension=dimension,
        channels=channels,
        max_steps=1,
        lam=lam,
        coupling=coupling,
    )


def _require_one_grid(unary: Sequence[int], other: Sequence[int], expected: str) -> None:
    if len(unary) != 4 or len(other) != 4 or (unary[0], *unary[2:]) != (other[0], *other[2:]):
        _refuse_shapes(unary, other, expected)


def _refuse_shapes(unary: Sequence[int], pairwise: Sequence[int], expected: str) -> NoReturn:
    raise ValueError(
        f"unary must be n x L x H x W and {expected}, but they are {tuple(unary)} and "
        f"{tuple(pairwise)}. For one image, add an axis: array[None]."
    )


class Handle:
    """Owns the native state of one solve: what it prepared, and its own copy of x.

    `pairwise` lists the addresses of the model's other inputs, as in `c_api.h`. None stands for a
    missing bias, or for a gradient that isn't wanted.
    """

    _pointer: ctypes.c_void_p | None = None

    def __init__(self, problem: library.Problem, unary: int, pairwise: Addresses, x: int) -> None:
        native, pointer = library.load(), ctypes.c_void_p()
        if code := native.densegcrf_solve(problem, unary, library.Addresses(*pairwise), x, pointer):
            raise library.error_from(code)
        self._native, self._batch, self._pointer = native, problem.batch, pointer

    def backward(
        self, pairwise: Addresses, grad_x: int, grad_unary: int | None, grad_pairwise: Addresses
    ) -> None:
        if code := self._native.densegcrf_backward(
            self._open(),
            library.Addresses(*pairwise),
            grad_x,
            grad_unary,
            library.Addresses(*grad_pairwise),
        ):
            raise library.error_from(code)

    def report(self) -> tuple[list[int], list[float]]:
        """Each image's steps, and each image's residual."""
        pairs = (ctypes.c_double * (2 * self._batch))()
        self._native.densegcrf_report(self._open(), pairs)
        return [int(steps) for steps in pairs[::2]], pairs[1::2]

    def close(self) -> None:
        """Frees the native state now."""
        pointer, self._pointer = self._pointer, None
        if pointer is not None:
            self._native.densegcrf_free(pointer)

    def _open(self) -> ctypes.c_void_p:
        if self._pointer is None:
            raise ValueError("this solution has been freed. Solve again.")
        return self._pointer

    def __reduce__(self) -> NoReturn:
        raise TypeError("a solution can't be copied or pickled. Keep its x, or solve again.")

    def __del__(self) -> None:
        self.close()
