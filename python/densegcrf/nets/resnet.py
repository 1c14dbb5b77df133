"""A dilated ResNet with frozen BatchNorm, under DeepLab's layer names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator, NamedTuple

from densegcrf.recipes import DEEPLAB, Backbone, Conventions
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


def blocks(backbone: Backbone, conventions: Conventions = DEEPLAB) -> Iterator[Block]:
    for stage, count in enumerate(backbone.blocks):
        for index in range(count):
            yield _block(backbone, stage, index, conventions)


def _block(backbone: Backbone, stage: int, index: int, conventions: Conventions) -> Block:
    # ResNet-101's long stages count their blocks, as in res4b22. The others' have letters.
    counted = max(backbone.blocks) > 6 and backbone.blocks[stage] > 3 and index
    tag = f"{stage + 2}{f'b{index}' if counted else chr(ord('a') + index)}"
    width = backbone.widths[stage]
    stride, dilation = _STAGES[stage]
    stride = 1 if index else stride
    # The convolution that had the stride still reads the grid of the stage before.
    before = dilation if index or conventions.early_dilation else _STAGES[max(stage - 1, 0)][1]

    def unit(branch: str, convolution: str, norm: str, geometry: Geometry) -> Unit:
        name, timm = f"{tag}_branch{branch}", f"layer{stage + 1}.{index}."
        names = (f"res{name}", f"bn{name}", f"scale{name}")
        return Unit(names, timm + convolution, timm + norm, geometry)

    if backbone.bottleneck:
        first, middle = Geometry(width, 1), Geometry(width, 3, stride, before)
        if conventions.early_stride:
            first, middle = Geometry(width, 1, stride), Geometry(width, 3, 1, dilation)
        branch = [first, middle, Geometry(4 * width, 1)]
    else:
        branch = [Geometry(width, 3, stride, before), Geometry(width, 3, 1, dilation)]
    shortcut = unit("1", "downsample.0", "downsample.1", Geometry(branch[-1].width, 1, stride))
    return Block(
        f"res{tag}",
        shortcut if not index and (stage or backbone.bottleneck) else None,
        tuple(
            unit(f"2{'abc'[at]}", f"conv{at + 1}", f"bn{at + 1}", geometry)
            for at, geometry in enumerate(branch)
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
        shared: Its weights are named, so that its copies at other resolutions share them.
        rate: Its backbone's multiple of the learning rate.
    """

    net: Any
    suffix: str = ""
    frozen: bool = False
    shared: bool = False
    rate: float = 1

    def add(self, name: str, top: Top) -> Top:
        self.net[name + self.suffix] = top
        return top

    def backbone(
        self, data: Top, backbone: Backbone, conventions: Conventions, last_block: str | None = None
    ) -> Top:
        top = self._relu("conv1", self._unit(data, stem(backbone)))
        pool = layers.Pooling(top, pool=caffe.params.Pooling.MAX, kernel_size=3, stride=2, pad=1)
        top = self.add("pool1", pool)
        for block in blocks(backbone, conventions):
            top = self._residual(top, block)
            if block.name == last_block:
                break
        return top

    def head(self, name: str, bottom: Top, geometry: Geometry, rate: float, part: str = "") -> Top:
        """A new convolution, NAME + suffix + PART, that learns at `rate` times the solver's."""
        rates = [{"lr_mult": rate}, {"lr_mult": 2 * rate, "decay_mult": 0}]
        top = self.net[name + self.suffix + part] = _convolution(
            bottom,
            geometry,
            param=self._params(name + part, rates, "wb"),
            weight_filler={"type": "gaussian", "std": 0.01},
        )
        return top

    def _residual(self, bottom: Top, block: Block) -> Top:
        shortcut = self._unit(bottom, block.shortcut) if block.shortcut else bottom
        top = bottom
        for unit in block.branch[:-1]:
            top = self._relu(unit.names[0], self._unit(top, unit))
        top = self._unit(top, block.branch[-1])
        return self._relu(block.name, self.add(block.name, layers.Eltwise(shortcut, top)))

    def _unit(self, bottom: Top, unit: Unit) -> Top:
        convolution, norm, scale = unit.names
        weights = self._params(convolution, [{"lr_mult": self.rate}])
        options = {"weight_filler": {"type": "msra"}, "bias_term": False}
        top = self.add(convolution, _convolution(bottom, unit.geometry, param=weights, **options))
        statistics, affine = self._params(norm, [_FIXED] * 3), self._params(scale, [_FIXED] * 2)
        top = layers.BatchNorm(top, in_place=True, use_global_stats=True, param=statistics)
        top = layers.Scale(self.add(norm, top), in_place=True, bias_term=True, param=affine)
        return self.add(scale, top)

    def _relu(self, name: str, bottom: Top) -> Top:
        return self.add(f"{name}_relu", layers.ReLU(bottom, in_place=True))

    def _params(self, layer: str, rates: list[dict[str, Any]], tags: str = "012") -> list[Any]:
        return [
            {
                **(_FIXED if self.frozen else rate),
                **({"name": f"{layer}_{tag}"} if self.shared else {}),
            }
            for rate, tag in zip(rates, tags)
        ]


def _convolution(bottom: Top, geometry: Geometry, **options: Any) -> Top:
    width, kernel, stride, dilation = geometry
    return layers.Convolution(
        bottom,
        num_output=width,
        kernel_size=kernel,
        stride=stride,
        pad=kernel // 2 * dilation,
        dilation=dilation,
        **options,
    )
