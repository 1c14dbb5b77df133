"""What a net will take, from the shapes of its blobs, before it has run."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from densegcrf.nets import loading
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
    def of(cls, net: Any) -> Costs:
        shaped = loading.plain_net(loading.unfilled(net))
        blobs, params = shaped.blobs, shaped.params
        weights: dict[str, int] = {}
        columns: dict[tuple[bytes, int], int] = {}
        learning: set[str] = set()
        products = 0.0
        for layer in net.layer:
            learns = any(param.lr_mult for param in layer.param)
            if learns or learning.intersection(layer.bottom):
                learning.update(layer.top)
            if layer.type == "Convolution":
                kernel, top = params[layer.name][0], blobs[layer.top[0]]
                positions = top.count // top.channels
                weights[(layer.param and layer.param[0].name) or layer.name] = kernel.count
                products += kernel.count * positions * (3 if learns else 1)
                if kernel.height > 1:
                    kind = (layer.convolution_param.SerializeToString(), kernel.channels)
                    columns[kind] = max(
                        columns.get(kind, 0), kernel.count // kernel.num * positions
                    )
        inputs = {name: tuple(blobs[name].shape) for name in loading.crf_inputs(net)}
        return cls(
            blobs["data"].count // 3,
            sum(weights.values()),
            sum(blobs[name].count for name in learning),
            max(blobs[name].count for layer in net.layer for name in layer.top),
            tuple(columns.values()),
            products,
            inputs,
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
