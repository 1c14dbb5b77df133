"""What a net will take, from the shapes of its blobs, before it has run."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from densegcrf.errors import InputError
from densegcrf.nets import loading
from densegcrf.nets.parameters import learns
from densegcrf.recipes import STRIDE
from densegcrf.runtime.devices import Device

_PROGRAM_BYTES = 4e8
# What one pass of the streams may take, plain and fast. It is the same on any machine with the
# memory for it, so that they all cut the same tiles.
_TILE_BYTES = {True: 5e9, False: 3e9}
_BYTES_PER_PIXEL = 40  # For a photo, its labels and its overlay.


@dataclass(frozen=True)
class Costs:
    """For one image. Every size is a number of floats.

    Attributes:
        pixels: Of the net's input.
        learning: The activations that have a gradient.
        largest: The largest activation.
        columns: The unrolled inputs of stock convolutions, one for each kind of them.
        products: Multiply-adds in the convolutions, forward and backward.
        crf_inputs: The shape of each blob that the streams pass on.
    """

    pixels: int
    weights: int
    learning: int
    largest: int
    columns: tuple[int, ...]
    products: float
    crf_inputs: dict[str, tuple[int, ...]]

    @classmethod
    def of(cls, net: Any, source: object, remedy: str | None = None) -> Costs:
        """Refuses a net that Caffe can't build, and names its `source` and the layer."""
        return loading.tried(net, lambda shaped: cls._measured(net, shaped), source, remedy)

    @classmethod
    def _measured(cls, net: Any, shaped: Any) -> Costs:
        blobs, params = shaped.blobs, shaped.params
        weights: dict[str, int] = {}
        columns: dict[tuple[bytes, int], int] = {}
        learning: set[str] = set()
        products = 0.0
        for layer in (layer for layer in net.layer if layer.name in shaped.layer_dict):
            if (layer.name in params and learns(layer)) or learning.intersection(layer.bottom):
                learning.update(layer.top)
            if layer.type in ("Convolution", "FactoredGCRF"):
                kernel, top = params[layer.name][0], blobs[layer.top[0]]
                positions = top.count // top.channels
                weights[(layer.param and layer.param[0].name) or layer.name] = kernel.count
                if layer.type == "Convolution":
                    products += kernel.count * positions * (3 if learns(layer) else 1)
                if kernel.height > 1:
                    kind = (layer.convolution_param.SerializeToString(), kernel.channels)
                    columns[kind] = max(
                        columns.get(kind, 0), kernel.count // kernel.num * positions
                    )
        streams = loading.pruned(net, ["unary", "scores"])
        inputs = {name: tuple(blobs[name].shape) for name in loading.crf_inputs(streams)}
        return cls(
            blobs["data"].count // 3,
            sum(weights.values()),
            sum(blobs[name].count for name in learning),
            max(blobs[name].count for name in blobs),
            tuple(columns.values()),
            products,
            inputs,
        )

    def check_scores(self, classes: int, source: object) -> None:
        """Caffe's loss would read past the end of too few channels."""
        side = math.isqrt(self.pixels) // STRIDE + 1
        for name, shape in self.crf_inputs.items():
            wanted = (1, classes if name == "unary" else shape[1], side, side)
            if shape != wanted:
                raise InputError(
                    f"in {source}, {name!r} has the shape {shape}, not {wanted}. Give the scores "
                    f"a channel for each class, and both streams a stride of {STRIDE}."
                )

    def training_bytes(self, device: Device) -> float:
        """The solver keeps a gradient, a momentum and a snapshot beside each weight."""
        activations = 2.5 * self.learning + sum(self.columns) if device.plain else self.learning
        return _PROGRAM_BYTES + 4 * (activations + self._passing(device) + 8 * self.weights)

    def tile_pixels(self, device: Device) -> int:
        """What the streams can take in one pass."""
        spare = min(_TILE_BYTES[device.plain], self._spare(device) / 2)
        largest = max(self.largest, *(self.columns if device.plain else ()), 1)
        return int(self.pixels * min(spare / 4 / self._passing(device), (2**31 - 1) / largest))

    def max_pixels(self, device: Device) -> int:
        """Of an image to predict, given the memory and Caffe's limit on a blob's size."""
        sizes = [int(np.prod(shape)) / self.pixels for shape in self.crf_inputs.values()]
        spare = self._spare(device) - min(_TILE_BYTES[device.plain], self._spare(device) / 2)
        return int(min(spare / (_BYTES_PER_PIXEL + 4 * sum(sizes)), (2**31 - 1) / max(sizes)))

    def _passing(self, device: Device) -> int:
        """What a forward pass needs if it keeps nothing."""
        return 20 * self.largest + sum(self.columns) if device.plain else 7 * self.largest

    def _spare(self, device: Device) -> float:
        return max(0, device.memory - _PROGRAM_BYTES - 4 * 3 * self.weights)


def product_rate() -> float:
    """Multiply-adds per second on this CPU."""
    a, b = np.ones((2, 512, 512), np.float32)
    times = []
    for _ in range(5):
        started = time.perf_counter()
        a @ b
        times.append(time.perf_counter() - started)
    return len(a) ** 3 / min(times)
