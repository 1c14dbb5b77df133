"""Tasks with one object, whose labels are masks and whose predictions are maps of its chance."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from densegcrf.data.decoding import Decoded, decode
from densegcrf.errors import InputError
from densegcrf.tasks import IGNORE
from densegcrf.tasks.kind import Kind, Pixels, Rows, count, ratio

if TYPE_CHECKING:
    from densegcrf.inference.scores import Labelling


class Saliency(Kind):
    """Each map is stretched to span 0 to 1. Precision and recall are averaged over the images at
    each of 256 thresholds, and max-F is the best F-measure of those, with beta^2 = 0.3."""

    key, title, column, folder = "max_f", "max-F", "score", "maps"

    def labels_in(self, file: Decoded) -> Pixels:
        values = _map(file)
        levels = np.flatnonzero(count(values)).tolist()
        if len(levels) == 2 and levels[0] == 0:  # One ink on black, however dark.
            return np.asarray(values > 0, np.uint8)
        if levels == [0, 1, IGNORE] or (len(levels) > 1 and levels[-1] <= 16):
            raise InputError(
                f"{file.path} holds {levels}. Are they grey levels, or classes? Save the object "
                "as 255 and the rest as 0, or use --classes."
            )
        return np.asarray(values >= 128, np.uint8)

    def read_prediction(self, path: Path) -> Pixels:
        return _map(decode(path))

    def check(self, counts: Mapping[Path, NDArray[np.int64]], predicted: bool = False) -> None:
        if counts and not (predicted or any(own[1] for own in counts.values())):
            folder = min(counts).parent
            raise InputError(f"no mask in {folder} has an object. Save it as white on black.")

    def image(self, labels: Pixels) -> Image.Image:
        return Image.fromarray(self.picture(labels))

    def prediction(self, labelling: Labelling) -> Pixels:
        return np.asarray(np.rint(255 * (1 - labelling.probabilities[0])), np.uint8)

    def picture(self, values: Pixels, predicted: bool = False) -> Pixels:
        return values if predicted else values * np.uint8(255)

    def row(self, truth: Pixels, prediction: Pixels) -> Rows:
        """Each threshold's precision, each one's recall, and the mean absolute error."""
        pairs = truth.astype(np.uint16) << 8 | prediction
        counts = np.bincount(pairs.ravel(), minlength=512)[:512].reshape(2, 256)
        low, high = int(prediction.min()), int(prediction.max())
        # A flat map can't be stretched.
        levels = (np.arange(256) - low) / (high - low) if high > low else np.arange(256) / 255
        error = (counts * abs(levels - [[0], [1]])).sum() / counts.sum()
        first = np.searchsorted(levels, np.arange(256) / 255)  # The lowest value at a threshold.
        false, true = counts[:, ::-1].cumsum(1)[:, ::-1][:, first]
        precision, recall = ratio(true, true + false), ratio(true, counts[1].sum())
        return np.concatenate([precision, recall, [error]])

    def headline(self, rows: Rows) -> Rows:
        precision, recall = rows[..., :256], rows[..., 256:512]
        return np.asarray(ratio(1.3 * precision * recall, 0.3 * precision + recall).max(-1))

    def scores(self, rows: Rows) -> dict[str, Any]:
        mean = rows.mean(0)
        return {"max_f": float(self.headline(mean)), "mae": float(mean[-1])}

    def lines(self, scores: dict[str, Any]) -> list[tuple[str, float | None]]:
        return [("MAE", scores["mae"]), (self.title, scores["max_f"])]

    def show(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}.4f}"


def _map(file: Decoded) -> Pixels:
    """From 0 to 255. A file that holds just 0 and 1 is stretched."""
    values = file.colours
    if file.table is not None and values.ndim == 3 and np.ptp(values, axis=2).any():
        drawn = file.values > 0
        seen = (values.max(axis=2) > 0) & (file.alpha is None or file.alpha > 0)
        if seen[drawn].all():  # Indices in any colours, unless one is a black or clear ground.
            return np.asarray(drawn * 255, np.uint8)
    if file.alpha is not None:  # A mask that is drawn on a transparent ground.
        inks = values[file.alpha > 0]
        if (inks == inks[:1]).all():
            return file.alpha
        values = (values.T * (file.alpha.T / 255)).T.round()
    if values.ndim == 3:
        values = _strength(file.path, values)
    top = values.max()
    if not 0 <= values.min() <= top < 2**16:
        raise InputError(f"{file.path} has values outside 0 to 65535. Save it as an 8-bit PNG.")
    white = 1 if top <= 1 else 2 ** max(8, int(top).bit_length()) - 1
    return np.asarray(np.rint(values * (255 / white)), np.uint8)


def _strength(path: Path, colours: NDArray[Any]) -> NDArray[Any]:
    """How much of its one ink each pixel has."""
    bright = colours.max(axis=2)
    chroma = bright - colours.min(axis=2)
    if chroma.max() <= bright.max() / 4:
        return np.asarray(bright)
    ink = colours.reshape(-1, 3)[chroma.argmax()]
    # A JPEG's fringes stray from the ink's hue, but they are a small part of it.
    if abs(colours - bright[..., None] * (ink / ink.max())).max(axis=2).sum() > bright.sum() / 5:
        raise InputError(
            f"{path} has several colours, so its object is unknown. Save it as white on black, or "
            "give --classes a file of `name, #rrggbb` lines."
        )
    return np.asarray(np.minimum(bright / ink.max(), 1))
