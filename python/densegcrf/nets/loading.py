"""Turns prototxts into pycaffe nets and solvers, in the form that is fastest on the device."""

from __future__ import annotations

from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from google.protobuf import text_format

from densegcrf.errors import InputError
from densegcrf.nets import caffemodel
from densegcrf.nets.accelerate import accelerated
from densegcrf.nets.lean import lean
from densegcrf.nets.resnet import caffe
from densegcrf.runtime.devices import Device

caffe_pb2 = caffe.proto.caffe_pb2


def parse_net(text: str) -> Any:
    return text_format.Parse(text, caffe_pb2.NetParameter())


def read_net(path: Path, result: str = "scores") -> Any:
    """Refuses the slips of an edit for which Caffe would kill the process."""
    net, types = _read(path, caffe_pb2.NetParameter()), set(caffe.layer_type_list())
    blobs, faults = set(net.input), []
    for layer in net.layer:
        if layer.type not in types:
            faults.append(f"this Caffe has no layer type {layer.type!r}")
        unknown = (name for name in layer.bottom if name not in blobs)
        faults += [f"{layer.name} reads {name!r}, which no earlier layer gives" for name in unknown]
        blobs.update(layer.top)
    faults += [
        f"it has no blob {name!r}" for name in ("data", "unary", result) if name not in blobs
    ]
    if faults:
        raise InputError(f"{path} can't be used: {faults[0]}. Correct the file, or restore it.")
    return net


def read_solver(path: Path) -> Any:
    return _read(path, caffe_pb2.SolverParameter())


def pruned(net: Any, blobs: Sequence[str]) -> Any:
    """A copy with only the layers that these blobs need."""
    needed, kept = set(blobs), []
    for layer in reversed(net.layer):
        if needed.intersection(layer.top):
            needed.update(layer.bottom)
            kept.append(layer)
    return caffe_pb2.NetParameter(name=net.name, layer=kept[::-1])


def crf_inputs(net: Any) -> list[str]:
    """The blobs that pass from the streams to the CRF and to any layer after it."""
    head, tail = _halves(net)
    made = {name for layer in head for name in layer.top}
    read = ["unary", *(name for layer in tail for name in layer.bottom)]
    return [name for name in dict.fromkeys(read) if name in made]


def split_at_crf(net: Any, inputs: Mapping[str, Sequence[int]]) -> tuple[Any, Any]:
    """The streams, and a net for the rest. `inputs` has the shapes of the `crf_inputs`."""
    head, tail = _halves(net)
    rest, shapes = caffe_pb2.NetParameter(), [{"dim": shape} for shape in inputs.values()]
    rest.layer.add(name="streams", type="Input", top=list(inputs), input_param={"shape": shapes})
    rest.layer.extend(tail)
    return caffe_pb2.NetParameter(name=net.name, layer=head), rest


def _halves(net: Any) -> tuple[list[Any], list[Any]]:
    layers = list(net.layer)
    last = (
        i for i, layer in enumerate(layers) if layer.type.endswith("GCRF") or "scores" in layer.top
    )
    first = next(last, len(layers))
    return layers[:first], layers[first:]


def unfilled(net: Any) -> Any:
    """A copy that starts with zero weights, which is much quicker to make than random ones."""
    copy = caffe_pb2.NetParameter(name=net.name)
    copy.CopyFrom(net)
    for layer in copy.layer:
        if layer.type == "Convolution":
            layer.convolution_param.ClearField("weight_filler")
    return copy


def plain_net(net: Any, phase: int = caffe_pb2.TEST) -> Any:
    """Caffe allocates its blobs only once they are used."""
    with _as_file(net) as path:
        return caffe.Net(path, phase)


def predicting_net(net: Any, blobs: Sequence[str], device: Device) -> Any:
    """A net without weights that computes these blobs. Its others may not be readable."""
    device.activate()
    net = unfilled(pruned(net, blobs))
    return plain_net(lean(net, blobs, learning=False) if device.plain else accelerated(net, blobs))


def solver(options: Any, net: Any, device: Device) -> Any:
    """A solver for `net` in place of the one that its options name. It has no weights yet."""
    device.activate()
    whole = caffe_pb2.SolverParameter()
    whole.CopyFrom(options)
    whole.ClearField("net")
    whole.net_param.CopyFrom(lean(net) if device.plain else accelerated(net))
    with _as_file(whole) as path:
        return caffe.get_solver(path)


def _read(path: Path, parameters: Any) -> Any:
    try:
        return text_format.Parse(path.read_text(encoding="utf-8-sig"), parameters)
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise InputError(f"{path}:{error} Correct the file, and save it as UTF-8.") from None


@contextmanager
def _as_file(parameters: Any) -> Iterator[str]:
    with caffemodel.in_memory() as (stream, path):
        stream.write(text_format.MessageToString(parameters, as_one_line=True).encode())
        stream.flush()
        yield path
