"""The Python layer that feeds training, in pycaffe and in the caffe binary alike."""

from __future__ import annotations

import json
from typing import Any

import caffe
import numpy as np

from densegcrf.data.loader import Loader
from densegcrf.data.samples import Samples, Share
from densegcrf.recipes import STRIDE


class SegmentationData(caffe.Layer):
    """Tops: one image, 1 x 3 x crop x crop, and its labels at the net's stride.

    `param_str` holds the fields of `Samples`, as JSON. A batch is the solver's `iter_size`. With
    "class_weights" there, a third top has them on a diagonal, as InfogainLoss takes them.
    """

    def setup(self, bottom: Any, top: Any) -> None:
        options = json.loads(self.param_str)
        weights = options.pop("class_weights", ())
        if weights:
            top[2].reshape(1, 1, len(weights), len(weights))
            top[2].data[0, 0] = np.diag(weights)
        self._samples = Samples(**options)
        self._loader: Loader | None = None
        self.seek()
        crop = self._samples.crop
        grid = len(range(0, crop, STRIDE))
        top[0].reshape(1, 3, crop, crop)
        top[1].reshape(1, 1, grid, grid)

    def seek(self, iteration: int = 0, batch: int = 1, share: range = range(1)) -> None:
        """Stops the workers. From now on it gives this `share` of each batch, from `iteration`."""
        if self._loader:
            self._loader.close()
        self._loader, self._start = None, iteration * len(share)
        self._share = Share(self._samples, batch, share)

    def forward(self, bottom: Any, top: Any) -> None:
        if self._loader is None:
            self._loader = Loader(self._share, self._start)
        top[0].data[0], top[1].data[0, 0] = next(self._loader)

    def reshape(self, bottom: Any, top: Any) -> None:
        """The shapes never change."""

    def backward(self, top: Any, propagate_down: Any, bottom: Any) -> None:
        """Data has no gradient."""
