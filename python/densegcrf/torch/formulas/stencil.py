"""The sparse G-CRF in tensor operations, a whole batch at a time, for GPUs and for export.

Conjugate gradients run in float64: a step is bound by memory, not by arithmetic. Vectors are
n x systems x labels x H x W. The general variant is one system of L labels. Potts is L + 1 systems
of one label: the mean over labels, and then each label's deviation from it (see docs/sparse.md).
With a confidence, each label is a system. The preconditioner is always the diagonal.
"""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from densegcrf.core.handle import require_confidence_shape
from densegcrf.core.library import Problem

_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0))
_STEPS_PER_WAIT = 8
_LOOSEST_DEFAULT = 1e-5


def _shifted(planes: Tensor, down: int, right: int) -> Tensor:
    """Each pixel's neighbour, or zero beyond the grid."""
    planes = functional.pad(planes, (max(-right, 0), max(right, 0), max(-down, 0), max(down, 0)))
    rows = slice(down, None) if down >= 0 else slice(None, down)
    return planes[..., rows, slice(right, None) if right >= 0 else slice(None, right)]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((2, 3, 4), keepdim=True)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """A solved system has 0 / 0 here, and must stay where it is."""
    return a / torch.where(b > 0, b, 1.0)


def _require_channels(weights: Tensor, neighbors: int, per_edge: int) -> None:
    channels = neighbors // 2 * per_edge
    if neighbors not in (4, 8, 12) or weights.shape[1] != channels:
        raise ValueError(
            f"neighbors must be 4, 8 or 12, and the weights must have {channels} channels for "
            f"{neighbors} of them, but they have {weights.shape[1]}."
        )


class _System:
    """S + lam I. No eigenvalue is below `least`."""

    def __init__(
        self, weights: Tensor, labels: int, lam: float, neighbors: int, potts: bool
    ) -> None:
        if potts and labels == 1:
            raise ValueError("with L = 1, Potts weights would couple nothing. Leave out potts.")
        _require_channels(weights, neighbors, 1 if potts else labels**2)
        self.least: float | Tensor = lam
        self._potts, weights = potts, weights.double()
        if potts:
            self._scales = weights.new_tensor([labels - 1] + [-1] * labels).view(-1, 1, 1, 1, 1)
            blocks = weights[:, :, None, None, None] * self._scales
        else:
            blocks = weights.unflatten(1, (-1, 1, labels, labels))
        self._connect(blocks, lam)

    def _connect(self, blocks: Tensor, ground: float | Tensor) -> None:
        ones = blocks.new_ones(blocks.shape[-2:])
        self._edges = [
            (block * _shifted(ones, *direction), *direction)
            for block, direction in zip(blocks.unbind(1), _DIRECTIONS)
        ]
        self.diagonal = ground + sum(
            w.abs().sum(3) + _shifted(w.abs().sum(2), -down, -right)
            for w, down, right in self._edges
        )

    def times(self, x: Tensor) -> Tensor:
        product = self.diagonal * x
        for w, down, right in self._edges:
            product = product + (w * _shifted(x, down, right)[:, :, None]).sum(3)
            product = product + _shifted((w * x[:, :, :, None]).sum(2), -down, -right)
        return product

    def split(self, scores: Tensor) -> Tensor:
        scores = scores.double()
        if not self._potts:
            return scores[:, None]
        mean = scores.sum(1, keepdim=True) / scores.shape[1]
        return torch.cat([mean, scores - mean], 1)[:, :, None]

    def join(self, x: Tensor) -> Tensor:
        return x[:, :1, 0] + x[:, 1:, 0] if self._potts else x[:, 0]

    def weighted(self, b: Tensor) -> Tensor:
        """The right-hand side for these unary scores."""
        return b

    def gradients(self, x: Tensor, g: Tensor) -> list[Tensor]:
        """That of -g'Sx by the weights. |w| has the slope 0 at 0."""
        parts = []
        for w, *direction in self._edges:
            xa, ga = x[:, :, :, None], g[:, :, :, None]
            xb, gb, inside = (
                _shifted(each, *direction)[:, :, None] for each in (x, g, torch.ones_like(x))
            )
            slope = ((xb + w.sign() * xa) * ga + (xa + w.sign() * xb) * gb) * inside
            if self._potts:
                slope = slope * self._scales
                slope = slope[:, 0] * (x.shape[1] - 1) + slope[:, 1:].sum(1)
            parts.append(-slope)
        return [torch.stack(parts, 1)]

    def start(self, b: Tensor) -> tuple[Tensor, ...]:
        """The state of conjugate gradients: x, the residual, the direction, and r'M^-1 r."""
        p = b / self.diagonal
        return torch.zeros_like(b), b.clone(), p, _dot(b, p)

    def step(self, x: Tensor, r: Tensor, p: Tensor, rho: Tensor) -> tuple[Tensor, ...]:
        product = self.times(p)
        alpha = _ratio(rho, _dot(p, product))
        r = r - alpha * product
        scaled = r / self.diagonal
        next_rho = _dot(r, scaled)
        return x + alpha * p, r, scaled + _ratio(next_rho, rho) * p, next_rho


class _ConfidentSystem(_System):
    """lam C + Laplacian(w). The `least` of an image whose inputs aren't allowed is NaN."""

    def __init__(self, weights: Tensor, confidence: Tensor, lam: float, neighbors: int) -> None:
        _require_channels(weights, neighbors, 1)
        self._confidence = confidence.double()[:, None]
        ground = lam * self._confidence
        self._connect(-weights.double()[:, :, None, None, None], ground)
        wrong = sum((w > 0).flatten(1).sum(1) for w, *_ in self._edges)
        least = ground.flatten(1).amin(1)
        self.allowed = (least > 0) & (wrong == 0)
        self.least = torch.where(self.allowed, least, torch.nan)[:, None, None, None, None]

    def split(self, scores: Tensor) -> Tensor:
        return scores.double()[:, :, None]

    def join(self, x: Tensor) -> Tensor:
        return x[:, :, 0]

    def weighted(self, b: Tensor) -> Tensor:
        return self._confidence * b

    def gradients(self, x: Tensor, g: Tensor) -> list[Tensor]:
        """By the weights, and by the confidence: g (B - lam x), which is g Laplacian(w) x / C."""
        by_weights, pulls = [], torch.zeros_like(x)
        for w, down, right in self._edges:
            inside = _shifted(x.new_ones(x.shape[-2:]), down, right)
            dx, dg = (each - _shifted(each, down, right) for each in (x, g))
            by_weights.append(-(dx * dg).sum(1) * inside)
            pull = -w[:, :, 0] * dx
            pulls = pulls + pull - _shifted(pull, -down, -right)
        return [torch.cat(by_weights, 1), (g * pulls / self._confidence).sum(1)]


def _system(
    shape: Sequence[int], pairwise: Sequence[Tensor], lam: float, neighbors: int, potts: bool
) -> _System:
    if len(pairwise) == 1:
        return _System(pairwise[0], shape[1], lam, neighbors, potts)
    if not potts:
        raise ValueError("a confidence needs one weight for each edge. Set potts to true.")
    require_confidence_shape(shape, pairwise[1].shape)
    return _ConfidentSystem(pairwise[0], pairwise[1], lam, neighbors)


def _excess(x: Tensor, residual: Tensor, least: float | Tensor, tolerance: float) -> Tensor:
    """Positive for a system whose x may be off by more: no eigenvalue is below `least`."""
    return _dot(residual, residual).sqrt() - tolerance * (least * _dot(x, x).sqrt())


def _tolerances(tolerance: float | None, dtype: torch.dtype) -> tuple[float, float]:
    """What the steps aim at, and what the true residual must then prove."""
    aim = tolerance or (1e-10 if dtype == torch.float64 else 1e-6)
    return aim / 2, tolerance or _LOOSEST_DEFAULT


class StencilSolver:
    """Solves, and keeps x for the backward pass, in float64."""

    def __init__(self, problem: Problem, unary: Tensor, pairwise: Sequence[Tensor]) -> None:
        self._problem = problem
        system = self._system(unary, pairwise)
        if isinstance(system, _ConfidentSystem) and not system.allowed.all():
            raise ValueError(
                "the confidences must be positive, and the weights can't be negative or NaN. Give "
                "the first a floor, such as 0.001, and pass the second through exp or softplus."
            )
        self._parts = self._solve(system, system.weighted(system.split(unary)), unary.dtype)
        self.x = system.join(self._parts)

    def backward(self, pairwise: Sequence[Tensor], grad_x: Tensor) -> list[Tensor]:
        system = self._system(grad_x, pairwise)
        g = self._solve(system, system.split(grad_x), grad_x.dtype)
        return [system.join(system.weighted(g)), *system.gradients(self._parts, g)]

    def _system(self, scores: Tensor, pairwise: Sequence[Tensor]) -> _System:
        problem = self._problem
        return _system(scores.shape, pairwise, problem.lam, problem.neighbors, problem.potts)

    def _solve(self, system: _System, b: Tensor, dtype: torch.dtype) -> Tensor:
        least, max_steps = system.least, self._problem.max_steps
        aim, limit = _tolerances(self._problem.tolerance, dtype)
        x, r, *rest = system.start(b)
        for steps in range(1, max_steps + 1):
            x, r, *rest = system.step(x, r, *rest)
            if steps % _STEPS_PER_WAIT == 0 and not (_excess(x, r, least, aim) > 0).any():
                break
        if not (_excess(x, b - system.times(x), least, limit) <= 0).all():
            raise RuntimeError(
                f"conjugate gradients did not converge in {steps} steps. Scale the weights down, "
                "or raise max_steps, tolerance or lambda."
            )
        return x


def exportable(
    unary: Tensor,
    pairwise: Sequence[Tensor],
    lam: float,
    neighbors: int,
    potts: bool,
    tolerance: float | None,
    max_steps: int,
) -> Tensor:
    """x, from a loop that is part of the graph. An inaccurate image is all NaN."""
    aim, limit = _tolerances(tolerance, unary.dtype)
    system = _system(unary.shape, pairwise, lam, neighbors, potts)
    b, least = system.weighted(system.split(unary)), system.least
    _, x, *_ = torch.while_loop(
        lambda steps, x, r, *_: (steps < max_steps) & ((_excess(x, r, least, aim) > 0).sum() > 0),
        lambda steps, *state: (steps + 1, *system.step(*state)),
        (b.new_zeros((), dtype=torch.int64), *system.start(b)),
    )
    # The loop's own gradient would be wrong. Adding a zero that has none makes backward() raise.
    x = x + (0 * x) // 1
    failed = ~(_excess(x, b - system.times(x), least, limit) <= 0)
    return system.join(torch.where(failed.sum(1, keepdim=True) > 0, torch.nan, x)).to(unary.dtype)
