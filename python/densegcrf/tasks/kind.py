"""What differs between kinds of task: how labels are read, learned, scored and written."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from densegcrf.data import images, matlab
from densegcrf.data.decoding import Decoded, decode
from densegcrf.tasks import IGNORE, Task

if TYPE_CHECKING:
    from densegcrf.inference.scores import Labelling

Pixels = NDArray[np.uint8]
Rows = NDArray[np.float64]


class Kind(ABC):
    """The metric turns each image into a row of numbers, and a set's scores follow from its mean
    row. So a bootstrap over images only has to reweight the rows.

    Attributes:
        key, title, column: The headline score's name in JSON, in text, and above a table.
        loss: A name that each engine knows.
        folder: Where `predict` writes what is scored, if that isn't the labels.
    """

    key: str
    title: str
    column: str
    loss = "softmax"
    folder = ""

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    def palette(self) -> Pixels:
        """256 x 3: the colour of each label."""
        return images.BRIGHT_PALETTE

    def read(self, path: Path, photo: Decoded | None = None) -> Pixels:
        """H x W class indices, with 255 for the pixels to ignore, made to fit any photo given."""
        if path.suffix.lower() == ".mat":
            values = matlab.read_values(path, len(self.task.classes))
            file = Decoded(path, values, None, None, 1, {})
        else:
            file = decode(path)
        labels = self.labels_in(file)
        return images.fitted(labels, file, photo, self.task.drawn_on) if photo else labels

    def read_prediction(self, path: Path) -> Pixels:
        return self.read(path)

    @abstractmethod
    def labels_in(self, file: Decoded) -> Pixels: ...

    @abstractmethod
    def check(self, counts: Mapping[Path, NDArray[np.int64]], predicted: bool = False) -> None:
        """Refuses a set that was clearly misread, given each file's `count`."""

    @abstractmethod
    def image(self, labels: Pixels) -> Image.Image:
        """The labels as the task's own files hold them."""

    def prediction(self, labelling: Labelling) -> Pixels:
        """What is scored."""
        return labelling.labels

    def picture(self, values: Pixels, predicted: bool = False) -> Pixels:
        """Labels or a prediction, to be looked at."""
        return self.palette[values]

    @abstractmethod
    def row(self, truth: Pixels, prediction: Pixels) -> Rows: ...

    @abstractmethod
    def headline(self, rows: Rows) -> Rows:
        """The main score of each row."""

    @abstractmethod
    def scores(self, rows: Rows) -> dict[str, Any]:
        """Of the whole set, for JSON."""

    @abstractmethod
    def lines(self, scores: dict[str, Any]) -> list[tuple[str, float | None]]:
        """Each line of a table of those, with the headline last."""

    @abstractmethod
    def show(self, value: float, sign: str = "") -> str: ...


def count(labels: Pixels) -> NDArray[np.int64]:
    return np.bincount(labels.ravel(), minlength=IGNORE + 1)


def ratio(numerator: Any, denominator: Any) -> Any:
    """0 where the denominator is, and so the numerator too."""
    return numerator / np.where(denominator > 0, denominator, 1)
