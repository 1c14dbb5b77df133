"""How a net is shaped and trained."""

from __future__ import annotations

import math
from dataclasses import dataclass

from densegcrf.errors import InputError

STRIDE = 8  # Score (i, j) belongs to pixel (8i, 8j).
MAX_CROP = 1025
MAX_DIMENSION = 4096
PAIRWISE_CUTS = ("res2a", "res3a", "res4a")


@dataclass(frozen=True)
class Backbone:
    """A ResNet of two-convolution blocks, with stages res2, res3, ...

    Attributes:
        weights: The Hugging Face model that it starts from, or None for a random start.
        mean: With `std`, how those weights expect RGB values from 0 to 255 to be normalised.
    """

    blocks: tuple[int, ...]
    widths: tuple[int, ...]
    weights: str | None = None
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[float, ...] = (58.395, 57.12, 57.375)


BACKBONES = {
    "resnet18": Backbone((2, 2, 2, 2), (64, 128, 256, 512), "timm/resnet18.tv_in1k"),
    "tiny": Backbone((1, 1, 1), (16, 32, 32)),
}


@dataclass(frozen=True)
class Recipe:
    """Every choice that affects a run's weights, apart from its task and its data.

    Attributes:
        weights: A timm model's name on Hugging Face or its .safetensors file, "random", or None
            for the backbone's own.
        pairwise_cut: The last block of the pairwise stream.
        dimension: D, the length of an embedding.
        crop: The side of the training crops, which is 8k + 1.
        batch: Images per iteration.
        iterations: For phases 1 and 2.
        rates: The first learning rate of phases 1 and 2.
        scales: Augmentation draws one of these for each sample.
    """

    backbone: str = "resnet18"
    weights: str | None = None
    pairwise_cut: str = "res4a"
    dimension: int = 32
    lam: float = 1.0
    crop: int = 161
    batch: int = 4
    iterations: tuple[int, int] = (900, 600)
    rates: tuple[float, float] = (1e-3, 1e-3)
    scales: tuple[float, ...] = (0.5, 0.75, 1.0, 1.25, 1.5)
    seed: int = 0

    def __post_init__(self) -> None:
        crops = range(1 + 2 * STRIDE, MAX_CROP + 1, STRIDE)
        for name, valid, expected in (
            ("backbone", self.backbone in BACKBONES, " or ".join(BACKBONES)),
            ("pairwise_cut", self.pairwise_cut in PAIRWISE_CUTS, " or ".join(PAIRWISE_CUTS)),
            ("dimension", 1 <= self.dimension <= MAX_DIMENSION, f"from 1 to {MAX_DIMENSION}"),
            ("lam", _positive(self.lam), "positive"),
            ("crop", self.crop in crops, f"8k + 1, such as 161 or 321, from 17 to {MAX_CROP}"),
            ("batch", 1 <= self.batch < 2**31, "at least 1"),
            ("iterations", all(1 <= count < 2**31 for count in self.iterations), "at least 1"),
            ("rates", _positive(*self.rates), "positive"),
            ("scales", self.scales and _positive(*self.scales), "positive"),
            ("seed", 0 <= self.seed < 2**31, "from 0 to 2147483647"),
        ):
            if not valid:
                raise InputError(f"{name} must be {expected}, not {getattr(self, name)}.")


def _positive(*values: float) -> bool:
    return all(0 < value < math.inf for value in values)
