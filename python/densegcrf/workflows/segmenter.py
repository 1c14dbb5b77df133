"""A trained run, loaded to label images."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Sequence

import numpy as np

from densegcrf.data.samples import net_input
from densegcrf.errors import InputError
from densegcrf.inference import tiles
from densegcrf.inference.postprocess import DenseCRF
from densegcrf.inference.scores import Method, Scores
from densegcrf.nets import caffemodel, deploy, loading
from densegcrf.nets.costs import Costs
from densegcrf.recipes import STRIDE, Recipe
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.tasks import Task
from densegcrf.training import deployed
from densegcrf.training.stepper import Stepper

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ANY_SIZE = {
    *("Input", "Convolution", "BatchNorm", "Scale", "ReLU", "Pooling", "Eltwise", "Split"),
    *("Dropout", "BilinearResize", "DenseGCRF", "SparseGCRF"),
}


class Segmenter:
    """The streams see a large image in overlapping tiles, and the CRF always sees all of it.

    Args:
        folder: A run, or an export of one.
        unary: Run only the unary stream, whose scores then stand for the CRF's too.
        weights: One of the run's .caffemodel files, or a stepper's net, in place of its last.
        trust: Allow layers that can write files or run code.
        task: The run's, with another way of reading files.

    Attributes:
        streams: The pycaffe net that gives the CRF's bottoms.
        crf: The pycaffe net from there on. Its blobs hold the last image's values.
        tile_pixels: The most that the streams take at once.
        max_pixels: The largest image that fits the device's memory, and Caffe's blobs.
    """

    def __init__(
        self,
        folder: Path | str,
        device: Device | None = None,
        unary: bool = False,
        weights: Path | Stepper | None = None,
        trust: bool = False,
        task: Task | None = None,
    ) -> None:
        self.run = Run(folder)
        self.settings = self.run.settings()
        self.task = task or self.settings.task
        self.device = device or Device.choose()
        stored = None
        if isinstance(weights, Stepper):
            net = deploy.inference_net(weights.layers, self.settings.recipe.crop)
            self._conventions = deploy.conventions_of(weights.layers, self.settings.conventions)
        elif weights:
            stored = caffemodel.read(weights)
            net = deploy.inference_net(deploy.trained_net(stored), self.settings.recipe.crop)
            self._conventions = stored.conventions
        else:
            stored = caffemodel.read(self.run.final_weights())
            net, self._conventions = deployed.predicting_net(self.run, stored, trust)
        self._output = "unary" if unary else "scores"
        whole = loading.pruned(net, ["unary", self._output])
        costs = Costs.of(whole, self.run.deploy_net)
        costs.check_scores(len(self.settings.task.classes), self.run.deploy_net)
        # Other layers may fit together only at some sizes, and Caffe would abort at the rest.
        self._fragile = whole if {layer.type for layer in whole.layer} - _ANY_SIZE else None
        self.max_pixels = costs.max_pixels(self.device)
        self.tile_pixels = max(costs.tile_pixels(self.device), tiles.MIN_PIXELS)
        streams, crf = loading.split_at_crf(whole, costs.crf_inputs)
        self._reach = tiles.reach(streams)
        self.streams = loading.predicting_net(streams, list(costs.crf_inputs), self.device)
        self.crf = loading.plain_net(crf)
        for net in (self.streams, self.crf):
            if stored:
                caffemodel.fill(net, stored)
            else:
                net.share_with(weights.solver.net)  # type: ignore[union-attr]

    def __call__(self, image: NDArray[np.uint8]) -> Scores:
        """Scores an RGB image, H x W x 3, at its own resolution."""
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise InputError(
                f"an image must be H x W x 3 of uint8, in RGB, not {image.shape} of {image.dtype}."
            )
        size = input_size(self.settings.recipe, image.shape[:2], self.max_pixels)
        self.device.activate()
        blobs = self.crf.blobs
        for name in self.crf.inputs:
            blobs[name].reshape(1, blobs[name].channels, *(side // STRIDE + 1 for side in size))
        for rows, columns in tiles.plan(size, self.tile_pixels, self._reach):
            self._run_streams(image, rows, columns)
        unary = blobs["unary"].data[0].copy()
        try:
            self.crf.forward()
        except (ValueError, RuntimeError) as error:  # The CRF layers' errors are of these types.
            raise InputError(f"{self.run.folder} can't score this image: {error}") from None
        return Scores(unary, blobs[self._output].data[0].copy(), (image.shape[0], image.shape[1]))

    def method(self, unary: bool = False, dense_crf: bool = False) -> Method:
        """With the run's tuned settings for the dense CRF, if it has any."""
        path, scores = self.run.dense_crf_file, "unary" if unary else "crf"
        return Method(unary, DenseCRF.read(path, scores) if dense_crf else None)

    def _run_streams(self, image: NDArray[np.uint8], rows: tiles.Span, columns: tiles.Span) -> None:
        height, width = (span.pixels.stop - span.pixels.start for span in (rows, columns))
        blobs, tile = self.streams.blobs, image[rows.pixels, columns.pixels]
        if self._fragile and tuple(blobs["data"].shape) != (1, 3, height, width):
            self._fragile.layer[0].input_param.shape[0].dim[:] = 1, 3, height, width
            loading.tried(self._fragile, bool, f"at {width}x{height}, the net", "Resize the image.")
        blobs["data"].reshape(1, 3, height, width)
        blobs["data"].data[0] = net_input(tile, (height, width), self._conventions)
        self.streams.forward()
        for name in self.crf.inputs:
            own = blobs[name].data[..., rows.own, columns.own]
            self.crf.blobs[name].data[..., rows.whole, columns.whole] = own


def input_size(recipe: Recipe, size: Sequence[int], max_pixels: int) -> tuple[int, int]:
    """What an image of this height and width is padded to. Refuses one that is too large."""
    # At 8k + 1 pixels, the last row and column of scores lie on the image's edge or past it.
    # The grids of DeepLab's three resolutions line up at 32k + 1.
    step = STRIDE if len(recipe.resolutions) == 1 else 4 * STRIDE
    height, width = (side + (1 - side) % step for side in size)
    if height * width > max_pixels:
        raise InputError(
            f"the image is {size[1]}x{size[0]}, and this net fits about {max_pixels / 1e6:.1f} "
            "megapixels on this device. Cut it into parts, or scale it down."
        )
    return height, width
