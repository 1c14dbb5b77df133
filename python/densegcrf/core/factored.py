"""The dense G-CRF together with the convolution that makes its embeddings, on NumPy arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING

from densegcrf.core.handle import describe_factored
from densegcrf.core.solution import Solution, solve_arrays

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def solve_factored(
    unary: ArrayLike,
    features: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    lam: float = 1.0,
) -> Solution:
    """What `solve` gives for embeddings that are a 1x1 convolution of the features, without ever
    storing those embeddings.

    The solution's `backward` gives the gradients by unary, features, weight and bias. The result
    is float32 if no input needs more, and float64 otherwise.

    Args:
        unary: B, as n x L x H x W.
        features: n x C x H x W.
        weight: (D*L) x C or (D*L) x C x 1 x 1, with row d*L + l. D may be up to 4096.
        bias: D*L numbers, or None.
        lam: Any positive number.

    Raises:
        ValueError: A shape or lam is wrong, or an input isn't finite.
        RuntimeError: The system can't be solved accurately.

    Example:
        >>> solve_factored([[[[3.0, 0.0]]]], [[[[1.0, 0.0]]]], [[2.0]], [-1.0]).x.round(6).tolist()
        [[[[2.0, 1.0]]]]
    """
    return solve_arrays(unary, [features, weight, bias], describe_factored, float(lam))
