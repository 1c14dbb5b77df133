"""How a net is shaped and trained."""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Optional, Tuple

import msgspec
from msgspec import Meta
from typing_extensions import Annotated, get_type_hints

from densegcrf.crfs import CRFS, Crf
from densegcrf.errors import InputError

STRIDE = 8  # Score (i, j) belongs to pixel (8i, 8j).
PAIRWISE_CUTS = ("res2a", "res3a", "res4a")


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

    mean: Tuple[float, ...] = (123.675, 116.28, 103.53)
    std: Tuple[float, ...] = (58.395, 57.12, 57.375)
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


Count = Annotated[int, Meta(ge=1, lt=2**31)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]


def _option(default: Any, summary: str, *choices: str) -> Any:
    return field(default=default, metadata={"help": summary, "choices": choices})


@dataclass(frozen=True)
class Recipe:
    """Every choice that affects a run's weights, apart from its task and its data.

    A field's type is its check, and the command line makes a flag of each.
    """

    backbone: str = _option("resnet18", "the ResNet of both streams", *BACKBONES)
    weights: Optional[str] = _option(
        None,
        "a timm model's name on Hugging Face, a .safetensors or .caffemodel file, a run, or "
        "'random' [timm's tv_in1k weights of the backbone]",
    )
    pairwise_cut: str = _option("res4a", "the pairwise stream's last block", *PAIRWISE_CUTS)
    dimension: Annotated[int, Meta(ge=1, le=4096)] = _option(
        32, "D, an embedding's length; 16 in the paper's saliency"
    )
    lam: Positive = _option(1.0, "the CRF's lambda")
    crop: Annotated[int, Meta(ge=17, le=1025)] = _option(161, "a training crop's side, 8k + 1")
    batch: Count = _option(4, "images per iteration")
    iterations: Tuple[Count, Count] = _option((900, 600), "of each phase")
    rates: Tuple[Positive, Positive] = _option((1e-3, 1e-3), "each phase's first learning rate")
    scales: Annotated[Tuple[Positive, ...], Meta(min_length=1)] = _option(
        (0.5, 0.75, 1.0, 1.25, 1.5), "augmentation draws one of these for each sample"
    )
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = _option(0, "of the first weights and the samples")
    resolutions: Tuple[Positive, ...] = _option((1.0,), "at which the unary stream sees the image")
    crf: str = _option("dense", "with none, phase 2 goes on training the unary stream", *CRFS)
    neighbors: Literal[4, 8, 12] = _option(4, "of a pixel, in the sparse and Potts CRFs")
    joint: bool = _option(False, "train both streams in both phases")
    clip: Annotated[float, Meta(ge=0, le=sys.float_info.max)] = _option(
        5.0, "the largest norm of a batch's mean gradient, or 0 for no limit"
    )
    class_weights: Tuple[Positive, ...] = _option((), "'balanced', or a number for each class")
    # The last convolution's gradient sums over all scores, so it is large. Its weights are small,
    # and so is the gradient that they pass to the backbone.
    pairwise_rates: Tuple[Positive, Positive] = _option(
        (40.0, 0.2), "multiples of the rate, for the dense CRF's backbone and its last convolution"
    )

    def __post_init__(self) -> None:
        for name, kind in TYPES.items():
            try:
                msgspec.convert(getattr(self, name), kind)
            except msgspec.ValidationError as error:
                raise InputError(f"{name} can't be {getattr(self, name)}. {error}.") from None
        sizes = self.resolutions
        falling = sizes[:1] == (1,) and all(a > b >= 0.1 for a, b in zip(sizes, sizes[1:]))
        for name, valid, expected in (
            ("crop", self.crop % STRIDE == 1, "8k + 1, such as 161 or 321"),
            ("resolutions", falling, "falling from 1, such as 1 0.75 0.5, to no less than 0.1"),
            ("joint", not self.joint or self.crf_kind, "off where there is no CRF"),
        ):
            if not valid:
                raise InputError(f"{name} must be {expected}, not {getattr(self, name)}.")

    @property
    def crf_kind(self) -> Crf | None:
        return CRFS[self.crf]

    @property
    def size_step(self) -> int:
        """A photo is padded to a multiple of this, plus one.

        At 8k + 1 pixels, the last scores lie on its edge or past it. The grids of DeepLab's three
        resolutions line up at 32k + 1.
        """
        return STRIDE if len(self.resolutions) == 1 else 4 * STRIDE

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


_HINTS = get_type_hints(Recipe, include_extras=True)
TYPES: dict[str, Any] = {
    each.name: Literal[each.metadata["choices"]] if each.metadata["choices"] else _HINTS[each.name]
    for each in fields(Recipe)
}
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
