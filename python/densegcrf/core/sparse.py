"""The sparse G-CRF on NumPy arrays. It needs no Caffe."""

from __future__ import annotations

from typing import TYPE_CHECKING

from densegcrf.core.handle import describe_confident, describe_sparse
from densegcrf.core.solution import Solution, solve_arrays

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def solve_sparse(
    unary: ArrayLike,
    weights: ArrayLike,
    lam: float = 1.0,
    neighbors: int = 4,
    potts: bool = False,
    *,
    confidence: ArrayLike | None = None,
    tolerance: float | None = None,
    max_steps: int = 10000,
) -> Solution:
    """Solves (S + lam I) x = B for each image, where S couples neighbouring pixels.

    S has the weights off its diagonal and their absolute row sums on it, so any weights can be
    solved; docs/sparse.md has the mathematics. The result is float32 if no input needs more,
    and float64 otherwise.

    Args:
        unary: B, as n x L x H x W.
        weights: n x (K*L*L) x H x W, where K = neighbors / 2. Channel (k*L + l)*L + m joins label
            l at a pixel to label m at its neighbour in direction k: right, down, down-right,
            down-left, two right, two down. A negative weight pulls two scores together.
        lam: Any positive number.
        neighbors: 4, 8 or 12.
        potts: The weights are n x K x H x W, and each acts between all pairs of different labels.
            Here a positive weight smooths.
        confidence: n x 1 x H x W positive numbers C, which say how firmly each pixel keeps its
            scores. Each label then solves (lam C + Laplacian(weights)) x = C B, in a few steps
            however large the weights are. It needs potts, and weights that aren't negative. The
            solution's `backward` gives the gradient by it as a third array.
        tolerance: The bound on x's relative error: by default 1e-6 in float32, and 1e-10 in
            float64.
        max_steps: The most steps of conjugate gradients to take.

    Raises:
        ValueError: A shape or an option is wrong, or an input isn't finite.
        RuntimeError: The system can't be solved accurately.

    Example:
        >>> right, down = [[-1.0, 0.0]], [[0.0, 0.0]]
        >>> solve_sparse([[[[3.0, 0.0]]]], [[right, down]]).x.round(6).tolist()
        [[[[2.0, 1.0]]]]
    """
    options = float(lam), neighbors, potts, tolerance, max_steps
    if confidence is None:
        return solve_arrays(unary, [weights], describe_sparse, *options)
    return solve_arrays(unary, [weights, confidence], describe_confident, *options)
