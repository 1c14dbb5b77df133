"""Reads and writes .caffemodel files, where Caffe's own code would kill the process.

Caffe aborts on a damaged file, a wrong shape or a full disk, and says nothing of a layer that
got no weights.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import json
import os
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Iterable, Iterator, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, message, message_factory, text_format
from numpy.typing import NDArray

from densegcrf import atomic
from densegcrf.data.text import some
from densegcrf.errors import InputError
from densegcrf.recipes import DEEPLAB, FORMAT_1, Conventions

_NAME = "densegcrf "
_CLOSE_ON_EXEC = 1
# The part of caffe.proto that holds weights. The numbers are read as bytes, which pure-Python
# protobuf parses hundreds of times faster, and a fork's own fields can't clash with these.
_SCHEMA = """
name: "densegcrf_weights.proto" package: "densegcrf_weights"
message_type { name: "Shape"
  field { name: "dim" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type { name: "Blob"
  field { name: "num" number: 1 type: TYPE_INT32 }
  field { name: "channels" number: 2 type: TYPE_INT32 }
  field { name: "height" number: 3 type: TYPE_INT32 }
  field { name: "width" number: 4 type: TYPE_INT32 }
  field { name: "data" number: 5 type: TYPE_BYTES }
  field { name: "shape" number: 7 type: TYPE_MESSAGE type_name: "Shape" }
  field { name: "double_data" number: 8 type: TYPE_BYTES } }
message_type { name: "Python"
  field { name: "layer" number: 2 type: TYPE_STRING }
  field { name: "param_str" number: 3 type: TYPE_STRING } }
message_type { name: "Layer"
  field { name: "name" number: 1 type: TYPE_BYTES }
  field { name: "python_param" number: 130 type: TYPE_MESSAGE type_name: "Python" }
  field { name: "blobs" number: 7 type: TYPE_MESSAGE type_name: "Blob" label: LABEL_REPEATED } }
message_type { name: "V1Layer"
  field { name: "name" number: 4 type: TYPE_BYTES }
  field { name: "blobs" number: 6 type: TYPE_MESSAGE type_name: "Blob" label: LABEL_REPEATED } }
message_type { name: "Net"
  field { name: "name" number: 1 type: TYPE_BYTES }
  field { name: "layers" number: 2 type: TYPE_MESSAGE type_name: "V1Layer" label: LABEL_REPEATED }
  field { name: "layer" number: 100 type: TYPE_MESSAGE type_name: "Layer" label: LABEL_REPEATED } }
"""


class Weights(NamedTuple):
    """Attributes:
    layers: Each Caffe layer's arrays.
    source: Where they came from, for messages.
    definitions: If this package wrote the net, each LayerParameter, serialised without blobs.
    """

    layers: dict[str, list[NDArray[Any]]]
    conventions: Conventions
    source: str
    definitions: tuple[bytes, ...] = ()


def net_name(conventions: Conventions) -> str:
    """Caffe saves a net's name with its weights, so the name says what they expect."""
    return _NAME + json.dumps(dataclasses.asdict(conventions)).replace('"', "'")


def read(path: Path) -> Weights:
    """Weights that don't come from this package are taken to follow DeepLab's conventions."""
    net = _net_class()()
    try:
        net.ParseFromString(path.read_bytes())
        layers = {
            layer.name.decode(errors="replace"): [_array(blob) for blob in layer.blobs]
            for layer in (*net.layers, *net.layer)
        }
        if not any(layers.values()):
            raise ValueError("it holds no weights")
        name = net.name.decode(errors="replace")
        if name.startswith(_NAME):
            stored = json.loads(name[len(_NAME) :].replace("'", '"'))
            stored.update(mean=tuple(stored["mean"]), std=tuple(stored["std"]))
            conventions = Conventions(**stored)
        else:  # The nets of format 1 had no name, and two convolutions in a block.
            first = "unary" in layers and "res2a_branch2c" not in layers
            conventions = FORMAT_1 if first else DEEPLAB
        definitions = []
        for layer in net.layer if conventions is not DEEPLAB else ():
            conventions = conventions.as_fed(layer.python_param.layer, layer.python_param.param_str)
            layer.ClearField("blobs")
            definitions.append(layer.SerializeToString())
    except FileNotFoundError:
        raise InputError(f"{path} doesn't exist. Check the path.") from None
    except (message.DecodeError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"can't read {path} as a .caffemodel: {error}. Replace it with a whole copy."
        ) from None
    layers = {name: blobs for name, blobs in layers.items() if blobs}
    return Weights(layers, conventions, str(path), tuple(definitions))


def fill(net: Any, weights: Weights, names: Iterable[str] | None = None, suffix: str = "") -> None:
    """Loads each layer NAME + suffix (by default, all) from the weights' NAME, or refuses."""
    params, faults = net.params, []
    for name in params if names is None else names:
        blobs, arrays = params[name + suffix], weights.layers.get(name, [])
        wanted, found = [tuple(blob.shape) for blob in blobs], [array.shape for array in arrays]
        if list(map(_padded, wanted)) != list(map(_padded, found)):
            faults.append(f"{name} needs {wanted}, and it has {found or 'no such layer'}")
        elif not all(np.isfinite(array).all() for array in arrays):
            faults.append(f"{name} isn't finite")
        else:
            for blob, array, shape in zip(blobs, arrays, wanted):
                blob.data[...] = array.reshape(shape)
    if faults:
        raise InputError(
            f"{len(faults)} layers can't be loaded from {weights.source}:{some(faults, 5)}\n"
            "Use the weights of a net with this backbone and these classes."
        )


def save(net: Any, path: Path) -> None:
    with in_memory() as (stream, name):
        net.save(name)
        atomic.copy_durably(stream, path)


@contextmanager
def in_memory() -> Iterator[tuple[BinaryIO, str]]:
    """A file that no full disk can affect, and a path by which Caffe can write to it."""

    # Conda builds Python for an old C library, so it has no os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"densegcrf", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with os.fdopen(descriptor, "r+b") as stream:
        yield stream, f"/proc/self/fd/{descriptor}"


@functools.lru_cache(maxsize=None)
def _net_class() -> Any:
    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([schema])["densegcrf_weights.Net"]


def _array(blob: Any) -> NDArray[Any]:
    values = (
        np.frombuffer(blob.double_data, "<f8")
        if blob.double_data
        else np.frombuffer(blob.data, "<f4")
    )
    legacy = (blob.num, blob.channels, blob.height, blob.width)
    return values.reshape(legacy if any(legacy) else tuple(blob.shape.dim))


def _padded(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Old files give every blob four axes."""
    return (1,) * (4 - len(shape)) + shape
