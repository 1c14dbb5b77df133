"""Rewrites a plain net so that its stock layers need less memory, on a GPU as on a CPU."""

from __future__ import annotations

import copy
import itertools
from typing import Any, Iterable, Sequence

from densegcrf.nets.parameters import Layer, learns, pin_statistics

# These have no parameters, and their tops never share their bottoms' memory.
_COPYING = ("ReLU", "Pooling", "BilinearResize")


def lean(net: Any, keep: Iterable[str] = (), learning: bool = True) -> Any:
    """The same net with the same results, whose layers share their scratch memory.

    Activations that no gradient needs take turns in a few buffers.

    Args:
        keep: Blobs that must stay readable, besides the net's outputs and other layers' bottoms.
        learning: False promises that there will be no backward pass.
    """
    result = copy.deepcopy(net)
    layers = list(result.layer)
    lasting = {*keep, *_lasting(layers, learning or net.force_backward, net.force_backward)}
    last_use = {name: index for index, layer in enumerate(layers) for name in layer.bottom}
    buffers: dict[str, int] = {}
    for index, layer in enumerate(layers):
        if _can_share(layer):
            options, top = f"type: '{layer.type}'", layer.top[0]
            if top not in lasting and top not in layer.bottom:
                taken = {buffer for name, buffer in buffers.items() if last_use[name] >= index}
                buffers[top] = next(n for n in itertools.count() if n not in taken)
                options += f" buffer: {buffers[top]}"
            pin_statistics(layer, layer.type)
            layer.type, layer.python_param.param_str = "Lean", options
    return result


def _can_share(layer: Layer) -> bool:
    if layer.blobs or layer.loss_weight or len(layer.top) != 1:
        return False
    if layer.type == "Eltwise":
        return bool(layer.eltwise_param.operation == layer.eltwise_param.SUM)
    if len(layer.bottom) != 1:
        return False
    if layer.type == "BatchNorm":
        return not learns(layer)
    if layer.type == "Scale":
        per_channel = (layer.scale_param.axis, layer.scale_param.num_axes) == (1, 1)
        return per_channel and not learns(layer)
    return bool(layer.type == "Convolution")


def _lasting(layers: Sequence[Layer], learning: bool, everything: bool) -> set[str]:
    """The blobs that the backward pass, an unknown layer or the caller may read."""
    lasting: set[str] = set()
    unread: set[str] = set()
    with_gradient: set[str] = set()
    for layer in layers:
        unread = unread.difference(layer.bottom).union(layer.top)
        backward = everything or learns(layer) or with_gradient.intersection(layer.bottom)
        if learning and backward:
            with_gradient.update(layer.top)
            lasting.update(layer.bottom)
        elif not (_can_share(layer) or layer.type in _COPYING):
            lasting.update(layer.bottom)
    return lasting | unread | with_gradient
