"""Rewrites a plain net to run on the plugin's fast CPU layers."""

from __future__ import annotations

import copy
from typing import Any, Iterable, Iterator, Sequence

from densegcrf.nets.factor import fused
from densegcrf.nets.fusion import Chain, Operation
from densegcrf.nets.parameters import Layer, learns, parameter_count, pin_statistics
from densegcrf.runtime.pycaffe import quiet_caffe

caffe_pb2 = quiet_caffe().proto.caffe_pb2
NetParameter = Any  # caffe_pb2's.

# The field of a step that names each of a layer's parameters; BatchNorm's follow its first.
_ROLES = {
    "Convolution": ("array", "bias"),
    "BatchNorm": ("statistics",),
    "Scale": ("scale", "shift"),
}


def accelerated(net: NetParameter, keep: Iterable[str] = ()) -> NetParameter:
    """The same net, with its convolutions and the layers around them in FastStream layers, and
    its dense G-CRFs `fused`.

    Its parameters have the plain net's names, shapes and order, so the two can exchange weights
    and solver snapshots. Its inputs and outputs are the same too, and other layers are untouched.

    Args:
        net: A float net whose convolutions are two-dimensional. It isn't changed.
        keep: Blobs that must stay readable, besides those that untouched layers read.
    """
    keep = set(keep)
    net = fused(net, keep)
    readers = _find_readers(net.layer)
    final = {name: index for index, layer in enumerate(net.layer) for name in layer.top}
    kept = {final[name] for name in keep if name in final}

    layers: list[Layer] = []
    written: dict[str, int] = {}
    chain = Chain()

    def close(end: int) -> None:
        last_read = {name: max(readers[written[name]], default=end) for name in chain.results}
        wanted = [name for name in chain.results if last_read[name] >= end or name in keep]
        layers.extend(_holder(layer, source) for layer, source in chain.held)
        layers.extend(_stream(steps, chain, wanted) for steps in _connected(chain.steps))
        for name in wanted:
            if last_read[name] < end:  # Unread, it would be an output of the net.
                layers.append(
                    caffe_pb2.LayerParameter(name=f"{name}/kept", type="Silence", bottom=[name])
                )

    for index, layer in enumerate(net.layer):
        if chain.take(layer, private=len(readers[index]) == 1 and index not in kept):
            written[layer.top[0]] = index
        else:
            close(index)
            layers.append(layer)
            chain = Chain()
    close(len(net.layer))

    result = copy.deepcopy(net)
    del result.layer[:]
    result.layer.extend(layers)
    return result


def _find_readers(layers: Sequence[Layer]) -> list[list[int]]:
    """For each layer, the layers that read what it writes, once for each bottom."""
    readers: list[list[int]] = [[] for _ in layers]
    writers: dict[str, int] = {}
    for index, layer in enumerate(layers):
        for name in layer.bottom:
            if name in writers:
                readers[writers[name]].append(index)
        writers.update(dict.fromkeys(layer.top, index))
    return readers


def _connected(steps: list[Operation]) -> Iterator[list[Operation]]:
    """Groups that share only inputs. Kept apart, a frozen one costs nothing on the way back."""
    groups: list[set[Operation]] = []
    for step in steps:
        joined = [group for group in groups if group.intersection(step.sources)]
        groups = [group for group in groups if group not in joined]
        groups.append({step}.union(*joined))
    for group in groups:
        yield [step for step in steps if step in group]


def _parameter_blobs(layer: Layer) -> list[str]:
    # Layers need not have different names, but their tops, in place or not, tell them apart.
    return [f"{layer.name}/{layer.top[0]}/{index}" for index in range(parameter_count(layer))]


def _holder(layer: Layer, source: Operation) -> Layer:
    holder = copy.deepcopy(layer)
    holder.type = "HeldWeights"
    holder.top[:] = _parameter_blobs(layer)
    holder.python_param.param_str = f"type: '{layer.type}'"
    if source.channels is None:
        holder.propagate_down.append(False)
    else:
        del holder.bottom[:]
        holder.python_param.param_str += f" channels: {source.channels}"
    pin_statistics(holder, layer.type)
    return holder


def _stream(steps: list[Operation], chain: Chain, wanted: list[str]) -> Layer:
    inputs = [source.blob for step in steps for source in step.sources if source.kind == "INPUT"]
    bottoms = list(dict.fromkeys(inputs))
    input_numbers = {name: number for number, name in enumerate(bottoms)}
    numbers = {step: number for number, step in enumerate(steps, len(bottoms))}
    options = [f"step {{ kind: INPUT array: {number} }}" for number in input_numbers.values()]
    for step in steps:
        sources = [
            numbers[source] if source in numbers else input_numbers[source.blob]
            for source in step.sources
        ]
        fields = {"kind": step.kind, "sources": sources, **step.window, "relu": int(step.relu)}
        for layer in step.layers.values():
            blobs = _parameter_blobs(layer)
            for index, role in enumerate(_ROLES[layer.type][: len(blobs)]):
                fields[role] = len(bottoms) + index
                if layer.type == "Convolution" and not learns(layer, index):
                    options.append(f"fixed: {fields[role]}")
            if layer.type == "BatchNorm":
                fields["epsilon"] = layer.batch_norm_param.eps
            bottoms += blobs
        options.append(f"step {{ {' '.join(f'{key}: {value}' for key, value in fields.items())} }}")
    tops = [name for name in wanted if chain.results[name] in numbers]
    options += [f"outputs: {numbers[chain.results[name]]}" for name in tops]
    return caffe_pb2.LayerParameter(
        name=f"{steps[-1].blob}/stream",
        type="FastStream",
        bottom=bottoms,
        top=tops,
        python_param={"param_str": " ".join(options)},
    )
