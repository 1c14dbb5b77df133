"""The G-CRFs as PyTorch functions, over the same core as the Caffe layers."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import torch

from densegcrf.core import library, results
from densegcrf.core.handle import Handle, describe, describe_sparse


def dense_gcrf(
    unary: torch.Tensor,
    embeddings: torch.Tensor,
    lam: float = 1.0,
    solver: str = "auto",
    *,
    tolerance: float | None = None,
    max_steps: int = 10000,
) -> torch.Tensor:
    """The x of `densegcrf.solve`, which describes the arguments. It can be differentiated once.

    Contiguous float32 and float64 tensors are used where they are, on the CPU or on a GPU.
    Narrower types, as autocast makes, are solved and returned in float32.
    """
    return _solve(unary, embeddings, describe, lam, solver, tolerance, max_steps)


def sparse_gcrf(
    unary: torch.Tensor,
    weights: torch.Tensor,
    lam: float = 1.0,
    neighbors: int = 4,
    potts: bool = False,
    *,
    tolerance: float | None = None,
    max_steps: int = 10000,
) -> torch.Tensor:
    """The x of `densegcrf.solve_sparse`. It takes tensors as `dense_gcrf` does."""
    return _solve(unary, weights, describe_sparse, lam, neighbors, potts, tolerance, max_steps)


def _solve(
    unary: torch.Tensor,
    pairwise: torch.Tensor,
    describer: Callable[..., library.Problem],
    lam: float,
    *options: Any,
) -> torch.Tensor:
    if unary.device != pairwise.device or unary.device.type not in ("cpu", "cuda"):
        raise ValueError(
            "the tensors must both be on the CPU or on one CUDA device, but they are on "
            f"{unary.device} and {pairwise.device}."
        )
    if not (unary.is_floating_point() and pairwise.is_floating_point()):
        raise ValueError(f"the tensors must hold floats, not {unary.dtype} and {pairwise.dtype}.")
    if getattr(lam, "requires_grad", False):
        raise ValueError("lam has no gradient. Pass a number, and learn the second input's scale.")
    is_double = torch.float64 in (unary.dtype, pairwise.dtype)
    dtype = torch.float64 if is_double else torch.float32
    problem = describer(unary.shape, pairwise.shape, is_double, float(lam), *options)
    return _GCRF.apply(_plain(unary, dtype), _plain(pairwise, dtype), problem)


def _plain(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The tensor, with its memory holding just its values in row-major order."""
    if tensor.dtype is dtype and tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    return tensor.to(dtype).contiguous().resolve_neg()


def _empty_like(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch's CPU allocator would fault a large one in, a small page at a time."""
    if tensor.is_cuda or tensor.numel() * tensor.element_size() < results.LARGE:
        return torch.empty_like(tensor, memory_format=torch.contiguous_format)
    return torch.from_numpy(results.empty(tensor.shape, np.dtype(f"f{tensor.element_size()}")))


class _GCRF(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, unary: torch.Tensor, pairwise: torch.Tensor, problem: library.Problem
    ) -> torch.Tensor:
        native = library.load(unary.is_cuda)
        if unary.is_cuda:
            problem = library.Problem.from_buffer_copy(problem)
            problem.device = unary.device.index
            problem.stream = torch.cuda.current_stream(unary.device).cuda_stream
        x = _empty_like(unary)
        context.handle = Handle(
            native, problem, unary.data_ptr(), pairwise.data_ptr(), x.data_ptr()
        )
        context.save_for_backward(pairwise)
        return x

    @staticmethod
    def backward(context: Any, grad_x: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("a G-CRF has no second derivative. Leave out create_graph=True.")
        pairwise, grad_x = (_plain(t, grad_x.dtype) for t in (*context.saved_tensors, grad_x))
        gradients = [
            _empty_like(like) if wanted else None
            for like, wanted in zip((grad_x, pairwise), context.needs_input_grad)
        ]
        context.handle.backward(
            pairwise.data_ptr(),
            grad_x.data_ptr(),
            *(None if gradient is None else gradient.data_ptr() for gradient in gradients),
        )
        return (*gradients, None)
