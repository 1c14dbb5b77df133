"""A dilated ResNet with frozen BatchNorm, under DeepLab's layer names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator, NamedTuple

from densegcrf.recipes import Backbone
from densegcrf.runtime.pycaffe import quiet_caffe

caffe = quiet_caffe()
layers = caffe.layers
Top = Any  # A blob in a caffe.NetSpec.

# res2 to res5 as (stride, dilation). Dilation takes the place of the last two strides.
_STAGES = ((1, 1), (2, 1), (1, 2), (1, 4))
_FIXED = {"lr_mult": 0, "decay_mult": 0}


class Geometry(NamedTuple):
    width: int
    kernel: int
    stride: int = 1
    dilation: int = 1


@dataclass(frozen=True)
class Unit:
    """A convolution with its BatchNorm and Scale: their Caffe names, and timm's for them."""

    names: tuple[str, str, str]
    timm_convolution: str
    timm_norm: str
    geometry: Geometry


@dataclass(frozen=True)
class Block:
    name: str
    shortcut: Unit | None
    branch: tuple[Unit, ...]


def stem(backbone: Backbone) -> Unit:
    return Unit(
        ("conv1", "bn_conv1", "scale_conv1"), "conv1", "bn1", Geometry(backbone.widths[0], 7, 2)
    )


def blocks(backbone: Backbone) -> Iterator[Block]:
    for stage, count in enumerate(backbone.blocks):
        for index in range(count):
            yield _block(backbone.widths[stage], stage, index)


def _block(width: int, stage: int, index: int) -> Block:
    tag = f"{stage + 2}{chr(ord('a') + index)}"
    stride, dilation = _STAGES[stage]
    stride = 1 if index else stride

    def unit(branch: str, convolution: str, norm: str, *geometry: int) -> Unit:
        name, timm = f"{tag}_branch{branch}", f"layer{stage + 1}.{index}."
        names = (f"res{name}", f"bn{name}", f"scale{name}")
        return Unit(names, timm + convolution, timm + norm, Geometry(width, *geometry))

    return Block(
        f"res{tag}",
        unit("1", "downsample.0", "downsample.1", 1, stride) if stage and not index else None,
        (
            unit("2a", "conv1", "bn1", 3, stride, dilation),
            unit("2b", "conv2", "bn2", 3, 1, dilation),
        ),
    )


def units(backbone: Backbone) -> Iterator[Unit]:
    yield stem(backbone)
    for block in blocks(backbone):
        yield from filter(None, (block.shortcut, *block.branch))


@dataclass(frozen=True)
class Stream:
    """Adds one stream's layers to a net.

    Attributes:
        suffix: Ends each of its layers' names.
        frozen: Nothing in it learns, so Caffe does no backward work in it.
    """

    net: Any
    suffix: str = ""
    frozen: bool = False

    def add(self, name: str, top: Top) -> Top:
        self.net[name + self.suffix] = top
        return top

    def backbone(self, data: Top, backbone: Backbone, last_block: str | None = None) -> Top:
        top = self._relu("conv1", self._unit(data, stem(backbone)))
        pool = layers.Pooling(top, pool=caffe.params.Pooling.MAX, kernel_size=3, stride=2, pad=1)
        top = self.add("pool1", pool)
        for block in blocks(backbone):
            top = self._residual(top, block)
            if block.name == last_block:
                break
        return top

    def head(self, name: str, bottom: Top, geometry: Geometry, rate: int) -> Top:
        """A new convolution, which learns `rate` times as fast as the backbone."""
        return self._convolution(
            name,
            bottom,
            geometry,
            param=self._learning({"lr_mult": rate}, {"lr_mult": 2 * rate, "decay_mult": 0}),
            weight_filler={"type": "gaussian", "std": 0.01},
        )

    def _residual(self, bottom: Top, block: Block) -> Top:
        shortcut = self._unit(bottom, block.shortcut) if block.shortcut else bottom
        top = bottom
        for unit in block.branch[:-1]:
            top = self._relu(unit.names[0], self._unit(top, unit))
        top = self._unit(top, block.branch[-1])
        return self._relu(block.name, self.add(block.name, layers.Eltwise(shortcut, top)))

    def _unit(self, bottom: Top, unit: Unit) -> Top:
        convolution, norm, scale = unit.names
        top = self._convolution(
            convolution,
            bottom,
            unit.geometry,
            param=self._learning({"lr_mult": 1}),
            weight_filler={"type": "msra"},
            bias_term=False,
        )
        top = self.add(
            norm, layers.BatchNorm(top, in_place=True, use_global_stats=True, param=[_FIXED] * 3)
        )
        return self.add(scale, layers.Scale(top, in_place=True, bias_term=True, param=[_FIXED] * 2))

    def _convolution(self, name: str, bottom: Top, geometry: Geometry, **options: Any) -> Top:
        width, kernel, stride, dilation = geometry
        return self.add(
            name,
            layers.Convolution(
                bottom,
                num_output=width,
                kernel_size=kernel,
                stride=stride,
                pad=kernel // 2 * dilation,
                dilation=dilation,
                **options,
            ),
        )

    def _relu(self, name: str, bottom: Top) -> Top:
        return self.add(f"{name}_relu", layers.ReLU(bottom, in_place=True))

    def _learning(self, *params: dict[str, int]) -> list[dict[str, int]]:
        return [_FIXED if self.frozen else param for param in params]
