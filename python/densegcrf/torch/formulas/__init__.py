"""The solvers in tensor operations, for every device but the CPU, and for export.

This is the one second copy of the core, and is tested against it. It needs no native library.
"""

from __future__ import annotations

import math
from typing import Sequence

import torch
from torch import Tensor

from densegcrf.core.library import SPARSE, NonFiniteGradient, Problem
from densegcrf.torch.formulas import low_rank, stencil


class FormulaSolution:
    """Like the native one."""

    def __init__(self, solver: low_rank.LowRankSolver | stencil.StencilSolver | None) -> None:
        self._solver = solver  # None for an empty batch.

    def backward(
        self, pairwise: Sequence[Tensor | None], grad_x: Tensor, wanted: Sequence[bool]
    ) -> list[Tensor]:
        given = [tensor for tensor in pairwise if tensor is not None]
        if self._solver is None:
            gradients = [torch.zeros_like(like) for like in (grad_x, *given)]
        elif grad_x.isfinite().all():
            gradients = self._solver.backward(given, grad_x)
        else:
            raise NonFiniteGradient("the gradients hold NaN or infinity.")
        return [
            _copied_as(gradient, like)
            for gradient, like, is_wanted in zip(gradients, (grad_x, *given), wanted)
            if is_wanted
        ]


def solve(
    problem: Problem, unary: Tensor, pairwise: Sequence[Tensor | None]
) -> tuple[Tensor, FormulaSolution]:
    """Like the native one."""
    given = [tensor for tensor in pairwise if tensor is not None]
    check(unary, given[0], problem.lam, problem.tolerance, problem.max_steps)
    if not len(unary):
        return torch.empty_like(unary), FormulaSolution(None)
    try:
        kind = stencil.StencilSolver if problem.model == SPARSE else low_rank.LowRankSolver
        solver = kind(problem, unary, given)
    except RuntimeError:
        if all(tensor.isfinite().all() for tensor in (unary, *given)):
            raise
        raise ValueError(
            "the inputs hold NaN or infinity. Check what produced them; if training has diverged, "
            "lower the learning rate."
        ) from None
    return _copied_as(solver.x, unary), FormulaSolution(solver)


def check(
    unary: Tensor, planes: Tensor, lam: float, tolerance: float | None = None, max_steps: int = 1
) -> None:
    """Refuses what the core would, and tensor operations wouldn't. Sizes may be symbolic."""
    if not 0 < lam < math.inf:
        raise ValueError(f"lambda must be positive and finite, but is {lam}. The default is 1.")
    if not 0 <= (tolerance or 0) < 1 or max_steps < 1:
        raise ValueError(
            "tolerance must be between 0 and 1, and max_steps at least 1, but they are "
            f"{tolerance} and {max_steps}. Leave them out for the defaults."
        )
    if (
        unary.dim() != 4
        or planes.dim() != 4
        or any(unary.shape[axis] != planes.shape[axis] for axis in (0, 2, 3))
        or any(size == 0 for size in (*unary.shape[1:], planes.shape[1]))
    ):
        raise ValueError(
            "unary must be n x L x H x W and the second input n x C x H x W, with C, L, H and W "
            f"at least 1, but they are {tuple(unary.shape)} and {tuple(planes.shape)}."
        )


def _copied_as(values: Tensor, like: Tensor) -> Tensor:
    return like.new_empty(like.shape).copy_(values.reshape(like.shape))
