"""Recognises the plain layers that a FastStream can compute, and fuses them into its steps."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from densegcrf.nets.parameters import Layer, learns


@dataclass(eq=False)
class Operation:
    """A step of fast_stream.proto.

    Attributes:
        channels: Of its result; None for an input, whose shape only Caffe knows.
        layers: Those whose parameters it uses, by type.
        blob: The name of its result.
        private: One layer reads that blob, and no one else needs it.
    """

    kind: str
    sources: list[Operation]
    channels: int | None
    window: dict[str, int] = field(default_factory=dict)
    layers: dict[str, Layer] = field(default_factory=dict)
    relu: bool = False
    blob: str = ""
    private: bool = False


class Chain:
    """The steps for some consecutive layers.

    Attributes:
        results: The step behind each blob that these layers write.
        held: The layers that have parameters, each with the step that feeds it.
    """

    def __init__(self) -> None:
        self.steps: list[Operation] = []
        self.results: dict[str, Operation] = {}
        self.held: list[tuple[Layer, Operation]] = []

    def take(self, layer: Layer, private: bool) -> bool:
        """Adds the next layer if it can, and says whether it did."""
        special = layer.include or layer.exclude or layer.loss_weight or layer.propagate_down
        if special or layer.blobs or len(layer.top) != 1 or not layer.bottom:
            return False
        step = self._step_for(layer)
        if step is None:
            return False
        if step.blob:
            del self.results[step.blob]  # The layer was fused into it.
        else:
            self.steps.append(step)
        step.blob, step.private = layer.top[0], private
        self.results[step.blob] = step
        return True

    def _step_for(self, layer: Layer) -> Operation | None:
        if layer.type == "Convolution":
            return self._convolution(layer)
        if not all(name in self.results for name in layer.bottom):
            return None
        sources = [self.results[name] for name in layer.bottom]
        if len(sources) > 1:
            return self._sum(layer, sources) if layer.type == "Eltwise" else None
        if layer.type in ("BatchNorm", "Scale"):
            return self._affine(layer, sources[0])
        if layer.type == "ReLU":
            return _relu(layer, sources[0])
        return _pooling(layer, sources[0]) if layer.type == "Pooling" else None

    def _convolution(self, layer: Layer) -> Operation | None:
        options = layer.convolution_param
        sizes = {
            "kernel": options.kernel_size,
            "stride": options.stride,
            "pad": options.pad,
            "dilation": options.dilation,
        }
        if (
            _has_oblong_window(options)
            or not options.kernel_size
            or any(len(values) > 1 for values in sizes.values())
            or (options.group, options.axis, len(layer.bottom)) != (1, 1, 1)
            or layer.bottom == layer.top
        ):
            return None
        source = self.results.get(layer.bottom[0]) or Operation(
            "INPUT", [], None, blob=layer.bottom[0]
        )
        self.held.append((layer, source))
        window = {name: values[0] for name, values in sizes.items() if values}
        return Operation("CONVOLUTION", [source], options.num_output, window, {layer.type: layer})

    def _affine(self, layer: Layer, step: Operation) -> Operation | None:
        if layer.type == "BatchNorm":
            fixed = not learns(layer)
        else:
            options = layer.scale_param
            fixed = (options.axis, options.num_axes) == (1, 1) and not learns(layer)
        if not (fixed and _is_bare(step)) or {layer.type, "Scale"} & set(step.layers):
            return None
        self.held.append((layer, step))
        step.layers[layer.type] = layer
        return step

    def _sum(self, layer: Layer, sources: list[Operation]) -> Operation | None:
        options = layer.eltwise_param
        if options.operation != options.SUM or any(factor != 1 for factor in options.coeff):
            return None
        *others, latest = sorted(sources, key=self.steps.index)
        if len(others) == 1 and _is_bare(latest):
            latest.sources += others
            return latest
        return Operation("SUM", sources, latest.channels)


def _is_bare(step: Operation) -> bool:
    """Whether it is a convolution that can still take a scale or a residual."""
    return step.kind == "CONVOLUTION" and step.private and len(step.sources) == 1 and not step.relu


def _has_oblong_window(options: Any) -> bool:
    return any(
        options.HasField(f"{size}_{axis}") for size in ("kernel", "stride", "pad") for axis in "hw"
    )


def _relu(layer: Layer, step: Operation) -> Operation | None:
    if layer.relu_param.negative_slope:
        return None
    if not step.private or step.kind == "MAX_POOLING":
        step = Operation("SUM", [step], step.channels)
    step.relu = True
    return step


def _pooling(layer: Layer, source: Operation) -> Operation | None:
    options = layer.pooling_param
    # Some forks can round the output's size down.
    known = {"pool", "kernel_size", "stride", "pad", "engine"}
    if options.pool != options.MAX or any(key.name not in known for key, _ in options.ListFields()):
        return None
    window = {"kernel": options.kernel_size, "stride": options.stride, "pad": options.pad}
    return Operation("MAX_POOLING", [source], source.channels, window)
