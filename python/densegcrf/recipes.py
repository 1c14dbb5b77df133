"""How a net is shaped and trained."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, replace

from densegcrf.errors import InputError

STRIDE = 8  # Score (i, j) belongs to pixel (8i, 8j).
MAX_CROP = 1025
MAX_DIMENSION = 4096
PAIRWISE_CUTS = ("res2a", "res3a", "res4a")
NEIGHBORS = (4, 8, 12)
CRFS = {"dense": "dense G-CRF", "sparse": "sparse G-CRF", "potts": "Potts G-CRF", "none": "unary"}


@dataclass(frozen=True)
class Backbone:
    """A ResNet, with stages res2, res3, ...

    Attributes:
        weights: The Hugging Face model that it starts from, or None for a random start.
        bottleneck: A block is three convolutions and gives four times its width, not two.
    """

    blocks: tuple[int, ...]
    widths: tuple[int, ...] = (64, 128, 256, 512)
    weights: str | None = None
    bottleneck: bool = False


BACKBONES = {
    "resnet101": Backbone((3, 4, 23, 3), weights="timm/resnet101.tv_in1k", bottleneck=True),
    "resnet50": Backbone((3, 4, 6, 3), weights="timm/resnet50.tv_in1k", bottleneck=True),
    "resnet18": Backbone((2, 2, 2, 2), weights="timm/resnet18.tv_in1k"),
    "tiny": Backbone((1, 1, 1), (16, 32, 32)),
}


@dataclass(frozen=True)
class Conventions:
    """What a set of weights expects. The defaults are timm's.

    Attributes:
        mean: With `std`, how red, green and blue values from 0 to 255 are normalised.
        bgr: The net's first channel is blue, not red.
        early_stride: A bottleneck block's stride is in its first convolution, not its 3x3.
        early_dilation: A stage's dilation starts at the convolution that had its stride, not
            after it. That changes the features of weights which were trained with the stride.
    """

    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[float, ...] = (58.395, 57.12, 57.375)
    bgr: bool = False
    early_stride: bool = False
    early_dilation: bool = False

    def as_fed(self, layer: str, options: str) -> Conventions:
        """With the preprocessing in a Python layer's options, if it is our data layer."""
        if layer != "SegmentationData":
            return self
        fed = json.loads(options)
        mean, std = (tuple(map(float, fed[name])) for name in ("mean", "std"))
        return replace(self, mean=mean, std=std, bgr=bool(fed.get("bgr")))


FORMAT_1 = Conventions(early_dilation=True)  # Those of every run in that format.
DEEPLAB = Conventions((122.675, 116.669, 104.008), (1.0, 1.0, 1.0), bgr=True, early_stride=True)


@dataclass(frozen=True)
class Recipe:
    """Every choice that affects a run's weights, apart from its task and its data.

    Attributes:
        weights: A timm model's name on Hugging Face, a .safetensors or .caffemodel file,
            "random", or None for the backbone's own.
        pairwise_cut: The last block of the pairwise stream.
        dimension: D, the length of an embedding.
        crop: The side of the training crops, which is 8k + 1.
        batch: Images per iteration.
        iterations: For phases 1 and 2.
        rates: The first learning rate of phases 1 and 2.
        scales: Augmentation draws one of these for each sample.
        resolutions: The unary stream sees the image at each of these, with shared weights.
        crf: With "none", phase 2 goes on training the unary stream.
        neighbors: Of a pixel in the sparse and Potts CRFs.
        joint: Both streams learn in both phases.
        clip: The largest norm of a batch's mean gradient, or 0 for no limit.
        class_weights: Each class's weight in the loss, or none for equal weights.
        pairwise_rates: Multiples of the rate, for the dense CRF's backbone and for the convolution
            that gives its embeddings. That one's gradient sums over all scores, so it is large.
            Its weights are small, and so is the gradient that they pass to the backbone.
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
    resolutions: tuple[float, ...] = (1.0,)
    crf: str = "dense"
    neighbors: int = 4
    joint: bool = False
    clip: float = 5.0
    class_weights: tuple[float, ...] = ()
    pairwise_rates: tuple[float, float] = (40.0, 0.2)

    def __post_init__(self) -> None:
        crops = range(1 + 2 * STRIDE, MAX_CROP + 1, STRIDE)
        sizes = self.resolutions
        falling = sizes[:1] == (1,) and all(a > b >= 0.1 for a, b in zip(sizes, sizes[1:]))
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
            ("resolutions", falling, "falling from 1, such as 1 0.75 0.5, to no less than 0.1"),
            ("crf", self.crf in CRFS, " or ".join(CRFS)),
            ("neighbors", self.neighbors in NEIGHBORS, "4, 8 or 12"),
            ("joint", not (self.joint and self.crf == "none"), "off where there is no CRF"),
            ("clip", 0 <= self.clip < math.inf, "positive, or 0 for no limit"),
            ("class_weights", _positive(*self.class_weights), "positive"),
            ("pairwise_rates", _positive(*self.pairwise_rates), "positive"),
        ):
            if not valid:
                raise InputError(f"{name} must be {expected}, not {getattr(self, name)}.")

    @property
    def saturation(self) -> int:
        """The most scores of a label that the dense CRF couples at full strength.

        Its pull grows with their number. A photo somewhat larger than a crop gains by that, and
        one that is many times larger is harmed.
        """
        return int(2.5 * (self.crop // STRIDE + 1) ** 2)

    def control(self) -> Recipe:
        """The unary stream alone, trained for phase 2's iterations too, at phase 1's rate."""
        crf_options = ("pairwise_cut", "pairwise_rates", "dimension", "lam", "neighbors", "joint")
        defaults = {name: getattr(Recipe, name) for name in crf_options}
        return replace(self, crf="none", rates=(self.rates[0], self.rates[0]), **defaults)


def _positive(*values: float) -> bool:
    return all(0 < value < math.inf for value in values)


SMALL = Recipe()
PAPER = Recipe(
    backbone="resnet101",
    dimension=128,
    crop=321,
    batch=10,
    iterations=(20000, 20000),
    rates=(1e-3, 2.5e-4),
    pairwise_rates=(1.0, 1.0),
    resolutions=(1.0, 0.75, 0.5),
    clip=20.0,  # The paper has no limit. This is the small recipe's, for each of four losses.
)
PRESETS = {"voc": PAPER, "parts": PAPER, "saliency": replace(PAPER, dimension=16)}
