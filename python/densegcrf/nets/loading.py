"""Turns prototxts into pycaffe nets and solvers, in the form that is fastest on the device."""

from __future__ import annotations

import copy
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence, TypeVar

from google.protobuf import text_format

from densegcrf.data import text
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, trial
from densegcrf.nets.accelerate import accelerated
from densegcrf.nets.factor import fused
from densegcrf.nets.lean import lean
from densegcrf.nets.resnet import caffe
from densegcrf.runtime.devices import Device

caffe_pb2 = caffe.proto.caffe_pb2
T = TypeVar("T")


def parse_net(source: str) -> Any:
    return text_format.Parse(source, caffe_pb2.NetParameter())


def read_net(path: Path, result: str = "scores") -> Any:
    net = _read(path, caffe_pb2.NetParameter())
    blobs = {*net.input, *(name for layer in net.layer for name in layer.top)}
    for name in {"data", "unary", result} - blobs:
        raise InputError(f"{path} has no blob {name!r}. Correct the file, or restore it.")
    return net


def read_solver(path: Path) -> Any:
    options = _read(path, caffe_pb2.SolverParameter())
    if not options.net:
        raise InputError(f"{path} names no `net`. Correct the file, or restore it.")
    return options


def tried(net: Any, use: Callable[[Any], T], source: object, remedy: str | None = None) -> T:
    """`use(the plain net)`, in a process that Caffe may kill. A failure names its layer."""
    blank, types = unfilled(net), set(caffe.layer_type_list())
    remedy = remedy or "Correct the file, or restore it."
    for kind in sorted({layer.type for layer in net.layer} - types):
        raise InputError(f"{source} can't be used: this Caffe has no layer type {kind!r}. {remedy}")
    try:
        return trial.attempt(lambda: use(plain_net(blank, caffe_pb2.TRAIN)))
    except trial.CaffeAbort as abort:
        good, bad = 0, len(net.layer)  # Numbers of layers.
        while bad - good > 1:
            middle = (good + bad) // 2
            part = caffe_pb2.NetParameter(layer=blank.layer[:middle])
            try:
                trial.attempt(lambda: bool(plain_net(part, caffe_pb2.TRAIN)))  # noqa: B023
                good = middle
            except trial.CaffeAbort:
                bad = middle
        cause = f"Caffe refuses its layer {net.layer[good].name}: {abort}"
    except (ValueError, KeyError, TypeError, ImportError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"  # From a layer of the plugin, or in Python.
    raise InputError(f"{source} can't be used. {cause.rstrip('.')}. {remedy}")


def check_solver(options: Any, source: Path) -> None:
    """Takes a step on a net of one weight, in a process that Caffe may kill."""
    probe = copy.deepcopy(options)
    probe.ClearField("net")
    probe.iter_size, probe.snapshot = min(options.iter_size, 1), 0
    shape = {"shape": {"dim": [1]}}
    probe.net_param.layer.add(type="Parameter", top=["w"], loss_weight=[1], parameter_param=shape)
    try:
        with _as_file(probe) as path:
            trial.attempt(lambda: caffe.get_solver(path).step(1))
    except trial.CaffeAbort as abort:
        raise InputError(f"Caffe refuses {source}: {abort}. Correct it, or restore it.") from None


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
    blank = copy.deepcopy(net)
    for layer in blank.layer:
        if layer.type in ("Convolution", "FactoredGCRF"):
            layer.convolution_param.ClearField("weight_filler")
    return blank


def plain_net(net: Any, phase: int = caffe_pb2.TEST) -> Any:
    """Caffe allocates its blobs only once they are used."""
    with _as_file(net) as path:
        return caffe.Net(path, phase)


def factored(net: Any, device: Device | None) -> Any:
    return fused(net) if device and device.fuses else net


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
    whole.net_param.CopyFrom(lean(factored(net, device)) if device.plain else accelerated(net))
    with _as_file(whole) as path:
        return caffe.get_solver(path)


def _read(path: Path, parameters: Any) -> Any:
    try:
        return text_format.Parse(text.read(path), parameters)
    except text_format.ParseError as error:
        raise InputError(f"{path}:{error} Correct the file.") from None


@contextmanager
def _as_file(parameters: Any) -> Iterator[str]:
    with caffemodel.in_memory() as (stream, path):
        stream.write(text_format.MessageToString(parameters, as_one_line=True).encode())
        stream.flush()
        yield path
