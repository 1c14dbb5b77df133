"""What evaluation, reports and prediction need of a model."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from densegcrf.inference.scores import Scores
from densegcrf.tasks import Task


class AnySegmenter(Protocol):
    """One that also has `respond(unary)`, the last image's CRF on other unary scores, can show
    what a pixel is coupled to."""

    task: Task

    def __call__(self, image: NDArray[np.uint8]) -> Scores:
        """Scores an RGB image, H x W x 3."""
