"""The net that predicts, as it follows from the net that was trained.

A .caffemodel holds the layers that it was trained with, so it is the record of any edit.
"""

from __future__ import annotations

import itertools
import re
from typing import Any, Collection, Iterator

from densegcrf.errors import InputError
from densegcrf.nets.caffemodel import Weights
from densegcrf.nets.loading import caffe_pb2, pruned
from densegcrf.nets.parameters import learns
from densegcrf.nets.resnet import caffe
from densegcrf.recipes import Conventions

# These only compute: none opens a file, imports code, or makes a layer of another type.
_HARMLESS = """AbsVal Accuracy ArgMax BNLL BatchNorm BatchReindex Bias BilinearResize Concat
Convolution Crop Deconvolution DenseGCRF Dropout ELU Eltwise Exp FactoredGCRF Flatten Im2col
InnerProduct Input LRN Log MVN PReLU Parameter Pooling Power ReLU Reduction Reshape SPP Scale
Sigmoid Silence Slice Softmax SoftmaxWithLoss SparseGCRF Split TanH Threshold Tile"""
_FOR_TRAINING = ("param", "propagate_down", "phase", "loss_weight")


def check_harmless(net: Any, source: object) -> None:
    risky = set(caffe.layer_type_list()).difference(_HARMLESS.split())
    types = [layer.type for layer in net.layer if layer.type in risky]
    for kind in types + ["V1"] * len(net.layers):
        raise InputError(
            f"{source} has a {kind} layer, which could write files or run code as it loads. If "
            "you trust whoever made it, add --trust (in Python, trust=True)."
        )


def trained_net(weights: Weights) -> Any | None:
    """The layers that these weights were saved from, if they are a run's plain net."""
    layers, sources = [], {}
    for layer in map(caffe_pb2.LayerParameter.FromString, weights.definitions):
        if layer.type in ("FastStream", "Lean"):
            return None
        if layer.type == "Split" and layer.top[:1] == [f"{layer.name}_0"]:  # Caffe added it.
            sources.update(dict.fromkeys(layer.top, layer.bottom[0]))
        else:
            layer.bottom[:] = [sources.get(name, name) for name in layer.bottom]
            layer.ClearField("phase")
            layers.append(layer)
    return caffe_pb2.NetParameter(layer=layers) if _writes(layers, "unary") else None


def inference_net(training: Any, crop: int) -> Any:
    """From an Input layer to the blobs "unary" and "scores"."""
    net = caffe_pb2.NetParameter(name=training.name)
    shape = {"shape": [{"dim": [1, 3, crop, crop]}]}
    net.layer.add(name="data", type="Input", top=["data"], input_param=shape)
    net.layer.extend(_model_layers(training, ["unary", "scores"]))
    if not _writes(net.layer, "scores"):
        net.layer.add(name="scores", type="Split", bottom=["unary"], top=["scores"])
    for layer in net.layer:
        layer.ClearField("loss_weight")
    return net


def conventions_of(training: Any, given: Conventions) -> Conventions:
    """With the preprocessing that this net's data layer does, if that is ours."""
    for layer in training.layer:
        given = given.as_fed(layer.python_param.layer, layer.python_param.param_str)
    return given


def first_difference(one: Any, other: Any, blob: str = "scores") -> str | None:
    """The name of a layer by which two nets compute this blob differently, once trained."""
    for a, b in itertools.zip_longest(_meanings(one, blob), _meanings(other, blob)):
        if a != b:
            return str((a or b)[0])
    return None


def with_layers_of(net: Any, weights: Weights, blob: str, heads: Collection[str]) -> Any:
    """`net`, computing `blob` as the weights' own net did. It keeps its own learning rates, and
    the widths of its `heads`."""
    source = trained_net(weights)
    if source is None or not (_writes(net.layer, blob) and _writes(source.layer, blob)):
        return net
    ours = {layer.name: layer for layer in _model_layers(net, [blob])}
    theirs = _model_layers(source, [blob])
    learning = False  # An added layer learns if the last of ours before it does.
    for layer in theirs:
        own, count = ours.get(layer.name), len(weights.layers.get(layer.name, ()))
        if own and own.type == "Convolution":
            learning = learns(own)
            # An export keeps no fillers, and a new class needs one.
            layer.convolution_param.weight_filler.CopyFrom(own.convolution_param.weight_filler)
        if own and layer.name in heads:
            layer.convolution_param.num_output = own.convolution_param.num_output
        layer.param.extend(caffe_pb2.ParamSpec() for _ in range(len(layer.param), count))
        for index, param in enumerate(layer.param):
            if own and index < len(own.param):
                param.CopyFrom(own.param[index])
            else:
                param.lr_mult = float(learning and layer.type != "BatchNorm")
        if own:
            layer.propagate_down[:] = own.propagate_down[: len(layer.bottom)]
    rest = [layer for layer in net.layer[1:] if layer.name not in ours]
    result = caffe_pb2.NetParameter(name=net.name, layer=[net.layer[0], *theirs, *rest])
    return result if first_difference(result, net, blob) else net


def saturated(net: Any, pixels: int) -> Any:
    """Gives this limit to each dense CRF whose coupling would grow with the image for ever."""
    for layer in net.layer:
        options = layer.python_param
        if layer.type == "DenseGCRF" and not re.search(r"\w_pixels", options.param_str):
            options.param_str += f"\nsaturation_pixels: {pixels}"
    return net


def _model_layers(net: Any, blobs: list[str]) -> list[Any]:
    """Copies of those between the data and these blobs."""
    return [layer for layer in pruned(net, blobs).layer if layer.bottom or "data" not in layer.top]


def _meanings(net: Any, blob: str) -> Iterator[tuple[str, bytes]]:
    for layer in _model_layers(net, ["unary", blob]):
        # Caffe saves no layer of another phase, and these others change no prediction.
        dropout = layer.type == "Dropout" and layer.top == layer.bottom
        renaming = layer.type == "Split" and layer.top == ["scores"]
        if not (layer.include or layer.exclude or dropout or renaming):
            for name in _FOR_TRAINING:
                layer.ClearField(name)
            if layer.HasField("convolution_param"):
                layer.convolution_param.ClearField("weight_filler")
                layer.convolution_param.ClearField("bias_filler")
            yield layer.name, layer.SerializeToString()


def _writes(layers: Any, blob: str) -> bool:
    return any(blob in layer.top for layer in layers)
