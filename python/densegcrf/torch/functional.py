"""The G-CRFs as PyTorch functions.

They take tensors on any one device, and can be differentiated once. Contiguous float32 and float64
tensors aren't copied. Narrower types, as autocast makes, are solved and returned in float32.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from densegcrf.torch import formulas, operators
from densegcrf.torch.formulas import low_rank, stencil


def dense_gcrf(
    unary: Tensor,
    embeddings: Tensor,
    lam: float = 1.0,
    solver: str = "auto",
    *,
    tolerance: float | None = None,
    max_steps: int = 10000,
) -> Tensor:
    """The x of `densegcrf.solve`, which describes the arguments.

    If a 1x1 convolution makes the embeddings, `factored_gcrf` gives the same x for far less.
    """
    unary, embeddings = _prepared(lam, unary, embeddings)
    if torch.compiler.is_exporting():
        formulas.check(unary, embeddings, lam)
        return low_rank.exportable(unary, [embeddings], float(lam))
    return operators.dense(unary, embeddings, float(lam), str(solver), tolerance, max_steps)


def factored_gcrf(
    unary: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    lam: float = 1.0,
    *,
    check_finite: bool = True,
) -> Tensor:
    """`dense_gcrf(unary, conv2d(features, weight, bias), lam)`, without forming the embeddings.

    Args:
        unary: n x L x H x W.
        features: n x C x H x W.
        weight: (D*L) x C, or a 1x1 convolution's (D*L) x C x 1 x 1, with row d*L + l.
        bias: D*L values.
        lam: Any positive number.
        check_finite: If False, NaN or infinity in an input makes the whole result NaN, where it
            would raise ValueError.
    """
    unary, features, weight, bias = _prepared(lam, unary, features, weight, bias)
    if torch.compiler.is_exporting():
        formulas.check(unary, features, lam)
        pairwise = [features, weight] if bias is None else [features, weight, bias]
        return low_rank.exportable(unary, pairwise, float(lam))
    return operators.factored(unary, features, weight, bias, float(lam), check_finite)


def sparse_gcrf(
    unary: Tensor,
    weights: Tensor,
    lam: float = 1.0,
    neighbors: int = 4,
    potts: bool = False,
    *,
    confidence: Tensor | None = None,
    tolerance: float | None = None,
    max_steps: int = 10000,
) -> Tensor:
    """The x of `densegcrf.solve_sparse`, which describes the arguments."""
    unary, weights, confidence = _prepared(lam, unary, weights, confidence)
    if neighbors not in (4, 8, 12):  # The operator's schema would refuse a non-integer obscurely.
        raise ValueError(f"neighbors must be 4, 8 or 12, but is {neighbors!r}.")
    options = float(lam), int(neighbors), bool(potts), tolerance, max_steps
    pairwise = [weights] if confidence is None else [weights, confidence]
    if torch.compiler.is_exporting():
        formulas.check(unary, weights, lam, tolerance, max_steps)
        return stencil.exportable(unary, pairwise, *options)
    operator = operators.sparse if confidence is None else operators.confident
    return operator(unary, *pairwise, *options)


def _prepared(lam: float, unary: Tensor, *pairwise: Tensor | None) -> list[Any]:
    """The tensors, contiguous and of the one type that they are solved in."""
    if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
        raise RuntimeError("a G-CRF needs PyTorch's current ONNX exporter. Leave out dynamo=False.")
    if isinstance(lam, Tensor) and lam.requires_grad:
        raise ValueError("lam has no gradient. Pass a number, and learn the second input's scale.")
    dtype = torch.float32
    for tensor in (unary, *pairwise):
        if tensor is None:
            continue
        if tensor.device != unary.device:
            raise ValueError(
                f"the tensors must be on one device, but are on {unary.device} and {tensor.device}."
            )
        if not tensor.is_floating_point():
            raise ValueError(f"the tensors must hold floats, not {tensor.dtype}.")
        if tensor.dtype == torch.float64:
            dtype = torch.float64
    return [
        each if each is None else (each if each.dtype == dtype else each.to(dtype)).contiguous()
        for each in (unary, *pairwise)
    ]
