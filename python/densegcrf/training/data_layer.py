"""The Python layer that feeds training, in pycaffe and in the caffe binary alike."""

from __future__ import annotations

import itertools
import json
from typing import Any

import caffe
import numpy as np

from densegcrf.data.loader import load
from densegcrf.data.samples import Samples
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
        self.seek()
        crop = self._samples.crop
        grid = len(range(0, crop, STRIDE))
        top[0].reshape(1, 3, crop, crop)
        top[1].reshape(1, 1, grid, grid)

    def seek(self, iteration: int = 0, batch: int = 1, share: range = range(1)) -> None:
        """Drops the workers. From now on it gives this `share` of each batch, from `iteration`."""
        firsts = itertools.count(iteration * batch, batch)
        self._loader = load(self._samples, (first + place for first in firsts for place in share))

    def forward(self, bottom: Any, top: Any) -> None:
        top[0].data[0], top[1].data[0, 0] = next(self._loader)

    def reshape(self, bottom: Any, top: Any) -> None:
        """The shapes never change."""

    def backward(self, top: Any, propagate_down: Any, bottom: Any) -> None:
        """Data has no gradient."""
