"""The dense G-CRF on NumPy arrays. It needs no Caffe."""

from __future__ import annotations

from typing import TYPE_CHECKING

from densegcrf.core.handle import describe
from densegcrf.core.solution import Solution, solve_arrays

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Solution", "solve"]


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
    return solve_arrays(unary, [embeddings], describe, float(lam), solver, tolerance, max_steps)
