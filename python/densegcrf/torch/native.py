"""The native core on CPU tensors."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch import Tensor

from densegcrf.core import results
from densegcrf.core.handle import Handle
from densegcrf.core.library import Problem


class NativeSolution:
    """What the backward pass needs of one solve. It holds neither the inputs nor x."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def backward(
        self, pairwise: Sequence[Tensor | None], grad_x: Tensor, wanted: Sequence[bool]
    ) -> list[Tensor]:
        """The wanted ones among the gradients by the unary scores and by each pairwise input."""
        gradients = [
            _empty_like(like) if is_wanted and like is not None else None
            for like, is_wanted in zip((grad_x, *pairwise), wanted)
        ]
        by_unary, *by_pairwise = _addresses(gradients)
        self._handle.backward(_addresses(pairwise), grad_x.data_ptr(), by_unary, tuple(by_pairwise))
        return [gradient for gradient in gradients if gradient is not None]


def solve(
    problem: Problem, unary: Tensor, pairwise: Sequence[Tensor | None]
) -> tuple[Tensor, NativeSolution]:
    """The tensors must be contiguous, and of the problem's type."""
    x = _empty_like(unary)
    return x, NativeSolution(Handle(problem, unary.data_ptr(), _addresses(pairwise), x.data_ptr()))


def _addresses(tensors: Sequence[Tensor | None]) -> tuple[int | None, ...]:
    return tuple(None if tensor is None else tensor.data_ptr() for tensor in tensors)


def _empty_like(tensor: Tensor) -> Tensor:
    """PyTorch's CPU allocator would fault a large one in, a small page at a time."""
    if tensor.nbytes < results.LARGE:
        return torch.empty_like(tensor, memory_format=torch.contiguous_format)
    return torch.from_numpy(results.empty(tensor.shape, np.dtype(f"f{tensor.element_size()}")))
