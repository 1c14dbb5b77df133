"""What a layer's prototxt says of its parameters."""

from __future__ import annotations

from typing import Any, Container, Iterable

Layer = Any  # A caffe_pb2.LayerParameter.
# For each stock type that has any: how many without a bias, which options say if it has one, and
# whether it has by default.
COUNTS = {
    "Convolution": (1, "convolution_param", True),
    "Deconvolution": (1, "convolution_param", True),
    "FactoredGCRF": (1, "convolution_param", True),
    "InnerProduct": (1, "inner_product_param", True),
    "Scale": (1, "scale_param", False),
    "Bias": (1, "", False),
    "PReLU": (1, "", False),
    "BatchNorm": (3, "", False),
}
_WITHOUT = {
    *("Accuracy", "BilinearResize", "Concat", "Crop", "DenseGCRF", "Dropout", "Eltwise", "Pooling"),
    *("Power", "ReLU", "Sigmoid", "Silence", "Slice", "Softmax", "SoftmaxWithLoss", "SparseGCRF"),
    *("Split", "TanH"),
}


def parameter_count(layer: Layer) -> int:
    """A type that is unknown here is taken to have some."""
    if layer.type not in COUNTS:
        return len(layer.param) or int(layer.type not in _WITHOUT and bool(layer.bottom))
    count, options, _ = COUNTS[layer.type]
    scaled_by_bottom = layer.type in ("Scale", "Bias") and len(layer.bottom) > 1
    return count + bool(options and getattr(layer, options).bias_term) - scaled_by_bottom


def learns(layer: Layer, parameter: int | None = None) -> bool:
    """Whether training may change that parameter, or any."""
    if layer.type == "BatchNorm":  # Its statistics move as it runs, whatever their rates.
        return not layer.batch_norm_param.use_global_stats
    indices = range(parameter_count(layer)) if parameter is None else [parameter]
    return any(index >= len(layer.param) or layer.param[index].lr_mult for index in indices)


def pin_statistics(stand_in: Layer, kind: str) -> None:
    """Does to a BatchNorm's stand-in what Caffe does to the real layer."""
    for index in range(3 if kind == "BatchNorm" else 0):
        (stand_in.param[index] if index < len(stand_in.param) else stand_in.param.add()).lr_mult = 0


def owners(layers: Iterable[Layer], names: Container[str]) -> list[Layer]:
    """Of the layers with these names, the first of each group that shares its parameters."""
    first: dict[str, Layer] = {}
    for layer in (layer for layer in layers if layer.name in names):
        first.setdefault((layer.param and layer.param[0].name) or layer.name, layer)
    return list(first.values())
