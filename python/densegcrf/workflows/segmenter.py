"""A trained run, loaded to label images."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np

from densegcrf.data.samples import net_input
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, loading
from densegcrf.nets.costs import Costs
from densegcrf.postprocess import DenseCRF
from densegcrf.recipes import STRIDE, Recipe
from densegcrf.runtime.devices import Device
from densegcrf.training.run import Run
from densegcrf.workflows.scores import Method, Scores

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Segmenter:
    """Args:
        unary: Run only the unary stream, whose scores then stand for the CRF's too.
        weights: A .caffemodel, or a net to share weights with, in place of the run's last.

    Attributes:
        layers: The deploy net's prototxt, parsed.
        net: The pycaffe net. Its blobs "unary" and "scores", and the CRF's bottoms, can be read.
        max_pixels: The largest image that fits the device's memory, and Caffe's blobs.
    """

    def __init__(
        self,
        folder: Path | str,
        device: Device | None = None,
        unary: bool = False,
        weights: Any = None,
    ) -> None:
        self.run = Run(folder)
        self.settings = self.run.settings()
        self.device = device or Device.choose()
        weights = self.run.weights(2) if weights is None else weights
        if isinstance(weights, Path) and not weights.exists():
            raise InputError(
                f"{self.run.folder} has no {weights.name}, so its training hasn't finished. "
                "Run its `densegcrf train` command again to resume."
            )
        self._outputs = ["unary", "unary" if unary else "scores"]
        self.layers = loading.pruned(loading.read_net(self.run.deploy_net), self._outputs)
        self.max_pixels = Costs.of(self.layers).max_pixels(self.device)
        self.net = loading.predicting_net(self.layers, self._outputs, self.device)
        if isinstance(weights, Path):
            caffemodel.fill(self.net, caffemodel.read(weights))
        else:
            self.net.share_with(weights)

    def __call__(self, image: NDArray[np.uint8]) -> Scores:
        """Scores an RGB image, H x W x 3, at its own resolution."""
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise InputError(
                f"an image must be H x W x 3 of uint8, in RGB, not {image.shape} of {image.dtype}."
            )
        size = input_size(self.settings.recipe, image.shape[:2], self.max_pixels)
        self.device.activate()
        blobs = self.net.blobs
        blobs["data"].reshape(1, 3, *size)
        blobs["data"].data[0] = net_input(image, size, self.settings.conventions)
        try:
            self.net.forward()
        except (ValueError, RuntimeError) as error:  # The CRF layers' errors are of these types.
            raise InputError(f"{self.run.folder} can't score this image: {error}") from None
        unary, crf = (blobs[name].data[0].copy() for name in self._outputs)
        return Scores(unary, crf, (image.shape[0], image.shape[1]))

    def method(self, unary: bool = False, dense_crf: bool = False) -> Method:
        """With the run's tuned settings for the dense CRF, if it has any."""
        path, scores = self.run.dense_crf_file, "unary" if unary else "crf"
        return Method(unary, DenseCRF.read(path, scores) if dense_crf else None)


def input_size(recipe: Recipe, size: Sequence[int], max_pixels: int) -> tuple[int, int]:
    """What an image of this height and width is padded to. Refuses one that is too large."""
    # At 8k + 1 pixels, the last row and column of scores lie on the image's edge or past it.
    # The grids of DeepLab's three resolutions line up at 32k + 1.
    step = STRIDE if len(recipe.resolutions) == 1 else 4 * STRIDE
    height, width = (side + (1 - side) % step for side in size)
    if height * width > max_pixels:
        raise InputError(
            f"the image is {size[1]}x{size[0]}, and this net fits about {max_pixels / 1e6:.1f} "
            "megapixels on this device. Scale it down, ideally to the size of the training images."
        )
    return height, width
