"""The dense G-CRF in tensor operations, a whole batch at a time, for GPUs and for export.

With A the D x N embeddings, z = (AA' + lam I)^-1 A b gives x = (b - A'z) / lam, and A x = z.
Making AA' is nearly all of the arithmetic, and float64 is slow on most GPUs. So it is made in the
inputs' own type, and serves only to refine z. The thin products with A are in float64, which
neither TF32 nor autocast touches, and they alone decide whether x is accurate.

Products are by `bmm`, since `@` would fix an export's batch size if its example's is 1.
"""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from densegcrf.core.library import Problem

_REFINEMENTS = 5
_ERROR_LIMIT = 1e-5
# Each step of Newton and Schulz's iteration doubles the stiffness that it has inverted.
_NEWTON_STEPS = 32


class _Formed:
    """A, from n x (D*L) x H x W embeddings. Vectors are rows: n x 1 x N, or n x 1 x D."""

    def __init__(self, labels: int, dtype: torch.dtype, embeddings: Tensor) -> None:
        self._a = embeddings.to(dtype).unflatten(1, (-1, labels)).flatten(2)

    def gram(self) -> Tensor:
        return self._a.bmm(self._a.mT)

    def times(self, x: Tensor) -> Tensor:
        return x.bmm(self._a.mT)

    def transposed_times(self, z: Tensor) -> Tensor:
        return z.bmm(self._a)

    def gradients(self, small: Tensor, large: Tensor) -> list[Tensor]:
        """Those by the inputs, given that the one by A is small' large."""
        return [small.mT.bmm(large)]


class _Factored:
    """The same for A = [W_1 F ... W_L F]. A bias is a row of ones in F, and a column in W."""

    def __init__(
        self, labels: int, dtype: torch.dtype, features: Tensor, weight: Tensor, *bias: Tensor
    ) -> None:
        f, w = features.to(dtype).flatten(2), weight.to(dtype).flatten(1)
        if bias:
            f, w = functional.pad(f, (0, 0, 0, 1), value=1), torch.cat([w, bias[0][:, None]], 1)
        self._labels, self._channels = labels, features.shape[1]
        self._f = f  # n x C x HW
        self._rows = w.expand(f.shape[0], -1, -1)  # n x (D*L) x C
        wide = w.unflatten(0, (-1, labels)).flatten(1)
        self._w = wide.expand(f.shape[0], -1, -1)  # n x D x (L*C)

    def gram(self) -> Tensor:
        mixed = self._rows.bmm(self._f.bmm(self._f.mT))
        return mixed.unflatten(1, (-1, self._labels)).flatten(2).bmm(self._w.mT)

    def times(self, x: Tensor) -> Tensor:
        return _side_by_side(self._stacked(x).bmm(self._f.mT), 1).bmm(self._w.mT)

    def transposed_times(self, z: Tensor) -> Tensor:
        return _side_by_side(self._stacked(z.bmm(self._w)).bmm(self._f), 1)

    def gradients(self, small: Tensor, large: Tensor) -> list[Tensor]:
        large = self._stacked(large)
        by_f = self._stacked(small.bmm(self._w))[:, :, : self._channels].mT.bmm(large)
        by_w = small.flatten(0, 1).mT @ _side_by_side(large.bmm(self._f.mT), 2).flatten(0, 1)
        by_rows = by_w.reshape(self._rows.shape[1:])
        return [by_f, by_rows[:, : self._channels], by_rows[:, -1]]

    def _stacked(self, vectors: Tensor) -> Tensor:
        """Gives each label's part of each vector a row of its own."""
        return vectors.unflatten(2, (self._labels, -1)).flatten(1, 2)


def _side_by_side(rows: Tensor, vectors: int) -> Tensor:
    return rows.unflatten(1, (vectors, -1)).flatten(2)


def _matrix(labels: int, dtype: torch.dtype, pairwise: Sequence[Tensor]) -> _Formed | _Factored:
    return (_Formed if len(pairwise) == 1 else _Factored)(labels, dtype, *pairwise)


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _norm(tensor: Tensor) -> Tensor:
    return torch.linalg.vector_norm(tensor, dim=(1, 2), keepdim=True)


def _measure(a: _Formed | _Factored, b: Tensor, z: Tensor, lam: float) -> tuple[Tensor, ...]:
    """The x of this z, the gap A x - z, and a bound on the error of x.

    That error is A'(AA' + lam I)^-1 times the gap, and s / (s^2 + lam) <= 1 / (2 sqrt(lam)).
    """
    x = (b - a.transposed_times(z)) / lam
    gap = a.times(x) - z
    return x, gap, _norm(gap) / (2 * lam**0.5)


class LowRankSolver:
    """Solves, and keeps x, z and the D x D inverse for the backward pass, all in float64."""

    def __init__(self, problem: Problem, unary: Tensor, pairwise: Sequence[Tensor]) -> None:
        self._lam, self._labels = problem.lam, unary.shape[1]
        self._tolerance = 1e-11 if problem.is_double else 1e-6
        self._is_rough = not problem.is_double
        with torch.autocast(unary.device.type, enabled=False):
            self._invert(_matrix(self._labels, unary.dtype, pairwise))
        self.x, self._z = self._solve(_matrix(self._labels, torch.float64, pairwise), unary)

    def backward(self, pairwise: Sequence[Tensor], grad_x: Tensor) -> list[Tensor]:
        a = _matrix(self._labels, torch.float64, pairwise)
        grad_unary, w = self._solve(a, grad_x)
        small, large = -torch.cat([w, self._z], 1), torch.cat([self.x, grad_unary], 1)
        return [grad_unary, *a.gradients(small, large)]

    def _invert(self, a: _Formed | _Factored) -> None:
        gram = a.gram().double()
        identity = _identity(gram)
        factor, failed = torch.linalg.cholesky_ex(gram + self._lam * identity)
        half = torch.linalg.solve_triangular(factor, identity, upper=False)
        self._inverse = half.mT.bmm(half).masked_fill(failed[:, None, None] != 0, torch.nan)

    def _solve(self, a: _Formed | _Factored, side: Tensor) -> tuple[Tensor, Tensor]:
        """Waits for the device once a step. A mild system takes one step."""
        b = side.double().flatten(1)[:, None]
        z = a.times(b).bmm(self._inverse)
        for _ in range(_REFINEMENTS):
            x, gap, error = _measure(a, b, z, self._lam)
            step, size = self._lam * gap.bmm(self._inverse), _norm(x)
            z = z + step
            # The gradients need z as well as x.
            settled = _norm(step) <= self._tolerance * _norm(z)
            if ((error <= self._tolerance * size) & settled).all():
                return x, z
        if self._is_rough:
            self._is_rough = False
            self._invert(a)
            return self._solve(a, side)
        if not (error <= _ERROR_LIMIT * size).all():
            raise RuntimeError(
                "the system is too ill-conditioned to solve accurately: the embeddings are huge "
                "beside lambda. Scale them down or raise lambda; if training has diverged, lower "
                "the learning rate."
            )
        return x, z


def exportable(unary: Tensor, pairwise: Sequence[Tensor], lam: float) -> Tensor:
    """x, with no branch and no factorisation, which ONNX lacks. An inaccurate image is all NaN."""
    a = _matrix(unary.shape[1], torch.float64, pairwise)
    gram = a.gram()
    identity = _identity(gram)
    system = gram + lam * identity
    inverse, twice = identity / _norm(system), 2 * identity
    for _ in range(_NEWTON_STEPS):
        inverse = inverse.bmm(twice - system.bmm(inverse))
    b = unary.double().flatten(1)[:, None]
    z = a.times(b).bmm(inverse)
    z = z + lam * _measure(a, b, z, lam)[1].bmm(inverse)
    x, _, error = _measure(a, b, z, lam)
    x = torch.where(error <= _ERROR_LIMIT * _norm(x), x, torch.nan)
    return x.reshape(unary.shape).to(unary.dtype)
