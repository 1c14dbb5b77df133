"""A deploy net in pycaffe, cut in two at the CRF so that its streams can run on tiles."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from densegcrf.data.samples import net_input
from densegcrf.errors import InputError
from densegcrf.nets import loading
from densegcrf.nets.costs import Costs
from densegcrf.recipes import Conventions
from densegcrf.runtime.devices import Device
from densegcrf.tasks import Task

_ANY_SIZE = {
    *("Input", "Convolution", "BatchNorm", "Scale", "ReLU", "Pooling", "Eltwise", "Split"),
    *("Dropout", "BilinearResize", "DenseGCRF", "FactoredGCRF", "SparseGCRF"),
}


class CaffeNetwork:
    """A `tiles.Network`. Its two `parts` have no weights yet. `source` is for messages."""

    def __init__(
        self, net: Any, source: object, task: Task, fed: Conventions, device: Device, unary: bool
    ) -> None:
        self._source, self._fed, self._device = source, fed, device
        self._output = "unary" if unary else "scores"
        whole = loading.factored(loading.pruned(net, ["unary", self._output]), device)
        costs = Costs.of(whole, source)
        costs.check_scores(len(task.classes), source)
        # Other layers may fit together only at some sizes, and Caffe would abort at the rest.
        self._fragile = whole if {layer.type for layer in whole.layer} - _ANY_SIZE else None
        self.max_pixels, self.tile_pixels = costs.max_pixels(device), costs.tile_pixels(device)
        streams, crf = loading.split_at_crf(whole, costs.crf_inputs)
        self.reach = _reach(streams)
        self._streams = loading.predicting_net(streams, list(costs.crf_inputs), device)
        self._crf = loading.plain_net(crf)
        self.parts = self._streams, self._crf

    def crf_inputs(self, height: int, width: int) -> dict[str, NDArray[np.float32]]:
        self._device.activate()
        blobs = {name: self._crf.blobs[name] for name in self._crf.inputs}
        for blob in blobs.values():
            blob.reshape(1, blob.channels, height, width)
        return {name: blob.data[0] for name, blob in blobs.items()}

    def streams(self, tile: NDArray[np.uint8], size: tuple[int, int]) -> dict[str, Any]:
        blobs = self._streams.blobs
        if self._fragile and tuple(blobs["data"].shape)[2:] != size:
            self._fragile.layer[0].input_param.shape[0].dim[2:] = size
            loading.tried(self._fragile, bool, f"at {size[1]}x{size[0]}, the net", "Resize it.")
        blobs["data"].reshape(1, 3, *size)
        blobs["data"].data[0] = net_input(tile, size, self._fed)
        self._streams.forward()
        return {name: blobs[name].data[0] for name in self._crf.inputs}

    def solve(self) -> NDArray[np.float32]:
        try:
            self._crf.forward()
        except (ValueError, RuntimeError) as error:  # The CRF layers' errors are of these types.
            raise InputError(f"{self._source} can't score this image: {error}") from None
        return np.array(self._crf.blobs[self._output].data[0])


def _reach(net: Any) -> float:
    radius: dict[str, float] = {}
    stride: dict[str, float] = {}
    for layer in net.layer:
        own = max((radius[name] for name in layer.bottom), default=0)
        step = stride[layer.bottom[0]] if layer.bottom else 1
        if layer.type == "Convolution":
            window = layer.convolution_param
            kernel = max(*window.kernel_size, window.kernel_h, window.kernel_w)
            own += kernel // 2 * max(window.dilation, default=1) * step
            step *= max(window.stride, default=1)
        elif layer.type == "Pooling":
            own += layer.pooling_param.kernel_size // 2 * step
            step *= layer.pooling_param.stride
        elif layer.type == "BilinearResize":
            return np.inf
        for name in layer.top:
            radius[name], stride[name] = own, step
    return max(radius.values())
