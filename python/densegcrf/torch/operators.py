"""Registers each solver with PyTorch, as the operators densegcrf::NAME and NAME_backward.

An operator passes only tensors, but the backward pass wants what the forward pass prepared. So
NAME also returns a one-byte ticket, whose storage owns that solution. Autograd saves the ticket as
it does any tensor, and so frees the solution at the right time. A copy of a ticket, which vmap or
a hook that offloads saved tensors makes, owns nothing, and NAME_backward then solves again.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, NoReturn, Sequence

import torch
from torch import Tensor

from densegcrf.core.handle import describe, describe_confident, describe_factored, describe_sparse
from densegcrf.core.library import NonFiniteGradient, Problem
from densegcrf.torch import formulas, native

NATIVE = True  # Checks turn this off, so that the CPU runs the formulas as other devices do.
_CPU = torch.device("cpu")


def _plain(tensor: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The tensor, with its memory holding just its values in row-major order."""
    if tensor.dtype is not dtype or tensor.device != device:
        tensor = tensor.to(device, dtype)
    if tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    return tensor.contiguous().resolve_neg()


class _Kernels:
    """What the two operators do. Their arguments are `count` tensors, and then options."""

    def __init__(self, count: int, describer: Callable[..., Problem]) -> None:
        self._count, self._describer = count, describer

    def forward(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        ticket = torch.zeros(1, dtype=torch.uint8, device=_CPU)
        x, ticket.untyped_storage().solution = self._solve(arguments)
        return x, ticket

    def backward(
        self, grad_x: Tensor, ticket: Tensor, wanted: Sequence[bool], *arguments: Any
    ) -> list[Tensor]:
        unary = arguments[0]
        if grad_x.shape != unary.shape:
            raise ValueError(f"grad_x must have x's shape, {unary.shape}, not {grad_x.shape}.")
        solution = getattr(ticket.untyped_storage(), "solution", None) or self._solve(arguments)[1]
        grad_x, *pairwise = self._prepared((grad_x, *arguments[1 : self._count]), unary)
        try:
            gradients = solution.backward(pairwise, grad_x, wanted)
        except NonFiniteGradient:  # A GradScaler looks for this, and skips the step.
            return [
                each.fill_(torch.nan) for each in _fake_backward(None, None, wanted, *arguments)
            ]
        return [gradient.to(unary.device) for gradient in gradients] if unary.is_mps else gradients

    def _solve(self, arguments: Sequence[Any]) -> tuple[Tensor, Any]:
        first = arguments[0]
        unary, *pairwise = tensors = self._prepared(arguments[: self._count], first)
        shapes = [None if tensor is None else tensor.shape for tensor in tensors]
        problem = self._describer(*shapes, unary.dtype is torch.float64, *arguments[self._count :])
        solver = native if NATIVE and unary.is_cpu else formulas
        x, solution = solver.solve(problem, unary, pairwise)
        return x.to(first.device) if first.is_mps else x, solution

    @staticmethod
    def _prepared(tensors: Sequence[Tensor | None], unary: Tensor) -> list[Any]:
        dtype = unary.dtype
        if dtype not in (torch.float32, torch.float64):
            raise ValueError(f"the operators take float32 or float64, not {dtype}.")
        device = _CPU if unary.is_mps else unary.device  # Apple's GPUs lack float64.
        return [None if tensor is None else _plain(tensor, dtype, device) for tensor in tensors]


class _FactoredKernels(_Kernels):
    """The last option is check_finite. Without it, inputs that aren't finite give NaN."""

    def _solve(self, arguments: Sequence[Any]) -> tuple[Tensor, Any]:
        *arguments, check_finite = arguments
        try:
            return super()._solve(arguments)
        except ValueError:
            tensors = [tensor for tensor in arguments[: self._count] if tensor is not None]
            if check_finite or all(tensor.isfinite().all() for tensor in tensors):
                raise
        return tensors[0].new_full(tensors[0].shape, torch.nan), _Unsolved()


class _Unsolved:
    def backward(self, *_: Any) -> NoReturn:
        raise NonFiniteGradient("the inputs held NaN or infinity.")


def _fake_forward(unary: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return unary.new_empty(unary.shape), unary.new_empty(1, dtype=torch.uint8, device=_CPU)


def _fake_backward(
    _grad_x: Any, _ticket: Any, wanted: Sequence[bool], *inputs: Any
) -> list[Tensor]:
    return [like.new_empty(like.shape) for like, is_wanted in zip(inputs, wanted) if is_wanted]


def _one_by_one(operator: Any, info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
    """The rule for vmap. It can't fold its axis into the batch, which shares the weights."""
    results = [
        operator(
            *(
                argument.select(axis, index) if isinstance(axis, int) else argument
                for argument, axis in zip(arguments, axes)
            )
        )
        for index in range(info.batch_size)
    ]
    container = type(results[0])
    return container(map(torch.stack, zip(*results))), container(0 for _ in results[0])


def _register(name: str, schema: str, kernels: _Kernels) -> Callable[..., Tensor]:
    """Returns the function that gives x, and that every kind of autograd can differentiate."""
    count = schema.count("Tensor")

    def define(name: str, schema: str, kernel: Any, fake: Any) -> Any:
        tags = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)  # They wait for a GPU.
        torch.library.define(f"densegcrf::{name}", schema, tags=tags)
        torch.library.impl(f"densegcrf::{name}", "default", kernel)
        operator = getattr(torch.ops.densegcrf, name).default
        torch.library.register_fake(operator, fake)
        torch.library.register_vmap(operator, functools.partial(_one_by_one, operator))
        return operator

    forward = define(name, f"({schema}) -> (Tensor, Tensor)", kernels.forward, _fake_forward)
    backward = define(
        f"{name}_backward",
        f"(Tensor grad_x, Tensor ticket, bool[] wanted, {schema}) -> Tensor[]",
        kernels.backward,
        _fake_backward,
    )

    class Gradients(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(*arguments: Any) -> tuple[Tensor, ...]:
            return tuple(backward(*arguments))

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
            pass

        @staticmethod
        def backward(ctx: Any, *_: Tensor) -> NoReturn:
            raise RuntimeError("a G-CRF has no second derivative.")

    class Solve(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(*arguments: Any) -> Any:
            return forward(*arguments)

        @staticmethod
        def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
            ctx.save_for_backward(output[1], *inputs[:count])
            ctx.options = inputs[count:]

        @staticmethod
        def backward(ctx: Any, grad_x: Tensor, _: Any) -> tuple[Tensor | None, ...]:
            ticket, *tensors = ctx.saved_tensors
            wanted = [*ctx.needs_input_grad[:count]]
            differentiate = Gradients.apply if torch.is_grad_enabled() else backward
            found = iter(differentiate(grad_x, ticket, wanted, *tensors, *ctx.options))
            return tuple(next(found) if is_wanted else None for is_wanted in ctx.needs_input_grad)

    # Or apply() would work this out on every call, which takes as long as a small solve.
    vars(Solve.forward)["__signature__"] = inspect.signature(Solve.forward)
    torch.library.register_autograd(forward, Solve.backward, setup_context=Solve.setup_context)

    def call(*arguments: Any) -> Tensor:
        # What register_autograd makes of the operator fails under torch.func, and drops a
        # forward-mode tangent without a word. But a trace can save only the operator itself.
        return (forward if torch.jit.is_tracing() else Solve.apply)(*arguments)[0]

    torch.compiler.allow_in_graph(call)  # Looking inside, Dynamo would lose the rule for vmap.
    return call


_ITERATIONS = "float? tolerance, int max_steps"
dense = _register(
    "dense_gcrf",
    f"Tensor unary, Tensor embeddings, float lam, str solver, {_ITERATIONS}",
    _Kernels(2, describe),
)
sparse = _register(
    "sparse_gcrf",
    f"Tensor unary, Tensor weights, float lam, int neighbors, bool potts, {_ITERATIONS}",
    _Kernels(2, describe_sparse),
)
confident = _register(
    "confident_gcrf",
    "Tensor unary, Tensor weights, Tensor confidence, float lam, int neighbors, bool potts, "
    + _ITERATIONS,
    _Kernels(3, describe_confident),
)
factored = _register(
    "factored_gcrf",
    "Tensor unary, Tensor features, Tensor weight, Tensor? bias, float lam, bool check_finite",
    _FactoredKernels(4, describe_factored),
)
