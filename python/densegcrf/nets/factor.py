"""Rewrites a net so that its dense G-CRFs never form their embeddings."""

from __future__ import annotations

import copy
import re
from typing import Any, Iterable, Sequence

from densegcrf.nets.parameters import Layer, parameter_count

NetParameter = Any  # caffe_pb2's.
_ASKS_FOR_CG = re.compile(r"\bsolver\s*:\s*(CG|2)\b")


def fused(net: NetParameter, keep: Iterable[str] = ()) -> NetParameter:
    """The same net, with a FactoredGCRF for each 1x1 convolution and the DenseGCRF that alone
    reads it.

    The new layer has the convolution's name and parameters, in their place in the net's order, so
    the two nets can exchange weights and solver snapshots. A pair is left alone if that order
    can't be kept, or if it asks for the CG solver.

    Args:
        net: It isn't changed.
        keep: Blobs that must stay readable. Embeddings among them are still formed.
    """
    keep, layers = set(keep), list(net.layer)
    for crf in net.layer:
        if crf.type != "DenseGCRF" or len(crf.bottom) != 2 or crf.bottom[1] in keep:
            continue
        users = [
            index
            for index, layer in enumerate(layers)
            for name in (*layer.bottom, *layer.top)
            if name == crf.bottom[1]
        ]
        if len(users) != 2 or not _can_fuse(layers[users[0]], crf):
            continue
        first, last = users
        convolution, between = layers[first], layers[first + 1 : last]
        place = _meeting_place(convolution, between, crf)
        if place is not None:
            between.insert(place, _fuse(convolution, crf))
            layers[first : last + 1] = between
    result = copy.deepcopy(net)
    del result.layer[:]
    result.layer.extend(layers)
    return result


def _can_fuse(convolution: Layer, crf: Layer) -> bool:
    options = convolution.convolution_param
    sizes = *options.kernel_size, *options.stride
    oblong = options.kernel_h, options.kernel_w, options.stride_h, options.stride_w
    return bool(
        convolution.type == "Convolution"
        and len(convolution.bottom) == 1
        and convolution.top == crf.bottom[1:]
        and convolution.bottom != crf.top
        and max(*sizes, *oblong) == options.group == options.axis == 1
        and not any((*options.pad, options.pad_h, options.pad_w, *convolution.loss_weight))
        and (convolution.include, convolution.exclude) == (crf.include, crf.exclude)
        and all(crf.propagate_down[1:])
        and not _ASKS_FOR_CG.search(crf.python_param.param_str)
    )


def _meeting_place(convolution: Layer, between: Sequence[Layer], crf: Layer) -> int | None:
    """How many of the layers between the two must come before the fused one, if any place fits."""
    unary, features, scores = crf.bottom[0], convolution.bottom[0], set(crf.top)
    place = max(
        (
            index + 1
            for index, layer in enumerate(between)
            if unary in layer.top or scores & {*layer.bottom, *layer.top}
        ),
        default=0,
    )
    movable = all(
        not parameter_count(layer) and features not in layer.top for layer in between[:place]
    )
    return place if movable else None


def _fuse(convolution: Layer, crf: Layer) -> Layer:
    layer = copy.deepcopy(convolution)
    layer.type = "FactoredGCRF"
    layer.bottom.insert(0, crf.bottom[0])
    layer.top[:] = crf.top
    layer.loss_weight[:] = crf.loss_weight
    if crf.HasField("python_param"):
        layer.python_param.CopyFrom(crf.python_param)
    if crf.propagate_down or convolution.propagate_down:
        layer.propagate_down[:] = all(crf.propagate_down), all(convolution.propagate_down)
    return layer
