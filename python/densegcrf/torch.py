"""The dense G-CRF as a PyTorch function, over the same core as the Caffe layer."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from densegcrf.core import library, results
from densegcrf.core.handle import Handle, describe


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
    if unary.device != embeddings.device or unary.device.type not in ("cpu", "cuda"):
        raise ValueError(
            "unary and embeddings must both be on the CPU or on one CUDA device, but they are on "
            f"{unary.device} and {embeddings.device}."
        )
    if not (unary.is_floating_point() and embeddings.is_floating_point()):
        raise ValueError(f"the tensors must hold floats, not {unary.dtype} and {embeddings.dtype}.")
    if getattr(lam, "requires_grad", False):
        raise ValueError("lam has no gradient. Pass a number, and learn the embeddings' scale.")
    is_double = torch.float64 in (unary.dtype, embeddings.dtype)
    dtype = torch.float64 if is_double else torch.float32
    problem = describe(
        unary.shape, embeddings.shape, is_double, float(lam), solver, tolerance, max_steps
    )
    return _DenseGCRF.apply(_plain(unary, dtype), _plain(embeddings, dtype), problem)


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


class _DenseGCRF(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, unary: torch.Tensor, embeddings: torch.Tensor, problem: library.Problem
    ) -> torch.Tensor:
        native = library.load(unary.is_cuda)
        if unary.is_cuda:
            problem = library.Problem.from_buffer_copy(problem)
            problem.device = unary.device.index
            problem.stream = torch.cuda.current_stream(unary.device).cuda_stream
        x = _empty_like(unary)
        context.handle = Handle(
            native, problem, unary.data_ptr(), embeddings.data_ptr(), x.data_ptr()
        )
        context.save_for_backward(embeddings)
        return x

    @staticmethod
    def backward(context: Any, grad_x: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("dense_gcrf has no second derivative. Leave out create_graph=True.")
        embeddings, grad_x = (_plain(t, grad_x.dtype) for t in (*context.saved_tensors, grad_x))
        gradients = [
            _empty_like(like) if wanted else None
            for like, wanted in zip((grad_x, embeddings), context.needs_input_grad)
        ]
        context.handle.backward(
            embeddings.data_ptr(),
            grad_x.data_ptr(),
            *(None if gradient is None else gradient.data_ptr() for gradient in gradients),
        )
        return (*gradients, None)
