"""What a net will take, from the shapes of its blobs, before it has run."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from densegcrf.nets import loading
from densegcrf.runtime.devices import Device

_PROGRAM_BYTES = 4e8


@dataclass(frozen=True)
class Costs:
    """For one image. Every size is a number of floats.

    Attributes:
        pixels: Of the net's input.
        blobs: The size of all activations, and `largest` that of the largest.
        scratch: The copies that stock convolutions, BatchNorms and Scales keep.
        products: Multiply-adds in the convolutions, forward and backward.
        learning: The share of the activations that have a gradient.
    """

    pixels: int
    weights: int
    blobs: int
    largest: int
    scratch: int
    products: float
    learning: float

    @classmethod
    def of(cls, net: Any) -> Costs:
        shaped = loading.plain_net(loading.unfilled(net))
        blobs, params = shaped.blobs, shaped.params
        counts = {top: blobs[top].count for layer in net.layer for top in layer.top}
        weights, scratch, products = {}, 0, 0.0
        learning: set[str] = set()
        for layer in net.layer:
            learns = any(param.lr_mult for param in layer.param)
            if learns or learning.intersection(layer.bottom):
                learning.update(layer.top)
            if layer.type == "Convolution":
                kernel, top = params[layer.name][0], blobs[layer.top[0]]
                weights[(layer.param and layer.param[0].name) or layer.name] = kernel.count
                products += kernel.count * top.count / top.channels * (3 if learns else 1)
                if kernel.count > kernel.num * kernel.channels:
                    scratch += kernel.count // kernel.num * top.count // top.channels
            elif layer.type in ("BatchNorm", "Scale"):
                scratch += counts[layer.top[0]] * (2 if layer.type == "BatchNorm" else 1)
        total = sum(counts.values())
        return cls(
            blobs["data"].count // 3,
            sum(weights.values()),
            total,
            max(counts.values()),
            scratch,
            products,
            sum(counts[name] for name in learning) / total,
        )

    def training_bytes(self, device: Device) -> float:
        """The solver keeps a gradient, a momentum and a snapshot beside each weight."""
        if device.plain:
            floats = (self.blobs + self.scratch) * (1 + 0.4 * self.learning) + 6 * self.weights
        else:
            floats = 2 * self.blobs * self.learning + 12 * self.weights
        return _PROGRAM_BYTES + 4 * floats

    def max_pixels(self, device: Device) -> int:
        """Of an image to predict, given the memory and Caffe's limit on a blob's size."""
        floats = self.blobs + self.scratch if device.plain else 8 * self.largest
        spare = (device.memory - _PROGRAM_BYTES) / 4 - 4 * self.weights
        return max(0, int(self.pixels * min(spare / floats, 2**31 / (9 * self.largest))))


def product_rate() -> float:
    """Multiply-adds per second on this CPU."""
    a, b = np.ones((2, 512, 512), np.float32)
    times = []
    for _ in range(5):
        started = time.perf_counter()
        a @ b
        times.append(time.perf_counter() - started)
    return len(a) ** 3 / min(times)
