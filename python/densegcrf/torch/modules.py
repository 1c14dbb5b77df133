"""The dense G-CRF as a module that can be added to any segmentation model."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from densegcrf.torch.functional import factored_gcrf

_WIDTH = 64  # The features are projected to this many channels, which bounds the solver's cost.
_START_STIFFNESS = 0.01
_MAX_STIFFNESS = 100.0
# The embeddings start far below their useful size. This factor on their weights gets them there
# in some hundreds of steps, at the rates that models are usually trained with.
_PACE = 2.0


class DenseGCRF(nn.Module):
    """Refines class scores with a fully connected Gaussian CRF, whose embeddings it learns.

    The embeddings A are linear in the features, which are first scaled to a fixed size in each
    image. A'A is a mean over the pixels, where the paper's is a sum, so it is alike on crops and
    on whole photos. The stiffness, which is the largest eigenvalue of A'A, starts below 0.01, so
    the scores change by less than 1% at first. No weights can make it more than 100.

    Args:
        channels: Those of the features.
        classes: The channels of the scores.
        dimension: That of an embedding, D.

    Example:
        >>> crf = DenseGCRF(channels=512, classes=21)
        >>> crf(torch.randn(2, 21, 64, 64), torch.randn(2, 512, 8, 8)).shape
        torch.Size([2, 21, 64, 64])
    """

    def __init__(self, channels: int, classes: int, dimension: int = 32) -> None:
        super().__init__()
        if min(channels, classes, dimension) < 1:
            raise ValueError(
                "channels, classes and dimension must each be at least 1, but are "
                f"{channels}, {classes} and {dimension}."
            )
        self.channels, self.classes, self.dimension = channels, classes, dimension
        self.projection = nn.Parameter(torch.empty(_WIDTH, channels, 1, 1))
        self.embedding = nn.Parameter(torch.empty(dimension * classes, _WIDTH + 1))  # And a bias.
        self.reset_parameters()

    def reset_parameters(self) -> None:
        with torch.no_grad():
            self.projection.normal_(0, (3 * self.channels) ** -0.5)  # The deviation of nn.Conv2d's.
            self.embedding.normal_()
            self.embedding.mul_((_START_STIFFNESS / self._squared_bound().sqrt()).sqrt())

    def forward(self, scores: Tensor, features: Tensor) -> Tensor:
        """Takes n x classes x H x W scores, and n x channels x h x w features of the same view.

        The result has the scores' shape and type. As in other modules, NaN passes through.
        """
        if not torch.jit.is_tracing() and (
            (scores.dim(), features.dim()) != (4, 4)
            or (scores.shape[1], features.shape[1]) != (self.classes, self.channels)
            or scores.shape[0] != features.shape[0]
            or not scores.is_floating_point()
        ):
            raise ValueError(
                f"scores must be n x {self.classes} x H x W floats and features n x "
                f"{self.channels} x h x w, but they are {tuple(scores.shape)} of {scores.dtype} "
                f"and {tuple(features.shape)}."
            )
        factors = self.factors(features, scores.shape[2:])
        return factored_gcrf(scores, *factors, check_finite=False).to(scores.dtype)

    def factors(self, features: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """The features, weight and bias of the 1x1 convolution that would make A on this grid."""
        narrow = functional.conv2d(features, self.projection)
        # No branch on the sizes, which an exported model would be stuck with.
        narrow = functional.interpolate(_widened(narrow), size, mode="bilinear")
        norm = torch.linalg.vector_norm(narrow, dim=(1, 2, 3), keepdim=True)
        narrow = narrow * (_WIDTH**0.5 / torch.where(norm > 0, norm, 1.0))
        damping = (1 + self._squared_bound() / _MAX_STIFFNESS**2) ** -0.25
        weight = _PACE * damping * _widened(self.embedding)
        pixels = narrow.new_ones(size).sum()
        return narrow, weight[:, :-1], weight[:, -1] * pixels.rsqrt()

    def _squared_bound(self) -> Tensor:
        """The square of a bound on the stiffness, before damping.

        With F the scaled features and a row for the bias, and W_l the weights of label l,
        AA' = sum_l W_l FF' W_l'. The eigenvalues of FF' sum to _WIDTH + 1.
        """
        rows = _PACE * _widened(self.embedding).reshape(self.dimension, -1)
        with torch.autocast("cpu" if rows.is_meta else rows.device.type, enabled=False):
            return (_WIDTH + 1) ** 2 * (rows @ rows.mT).square().sum()

    def extra_repr(self) -> str:
        return f"{self.channels}, {self.classes}, dimension={self.dimension}"


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()
