"""Tasks with a class for each pixel, which files hold as indices, raw ids or colours."""

from __future__ import annotations

import functools
import logging
from pathlib import Path
from typing import Any, Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from densegcrf.data import depth, images, text
from densegcrf.data.decoding import Decoded
from densegcrf.errors import InputError
from densegcrf.tasks import IGNORE, OTHER, Task
from densegcrf.tasks.kind import Kind, Pixels, Rows, ratio

log = logging.getLogger(__name__)
_UNKNOWN = 256


class Classes(Kind):
    """Scored by IoU, from one confusion matrix for the whole set. A predicted 255 is a miss.

    A class that is in neither the labels nor the predictions is left out of the mean.
    """

    key, title, column = "miou", "mIoU", "IoU"

    @property
    def palette(self) -> Pixels:
        return _palette(self.task, images.BRIGHT_PALETTE)

    def labels_in(self, file: Decoded) -> Pixels:
        path, task, table = file.path, self.task, _table(self.task)
        if file.info.get("format") in ("JPEG", "MPO"):
            raise InputError(f"{path} is a JPEG, which blurs labels. Export the labels as PNG.")
        values = _colours(file) if task.coding == "colours" else _numbers(file)
        if values.dtype.kind == "f" and (values != values.round()).any():
            raise _unknown(path, task, values[values != values.round()][0])
        if values.min() < 0 or values.max() >= len(table):
            raise _unknown(path, task, values.min() if values.min() < 0 else values.max())
        labels = table[values if values.dtype.kind == "u" else values.astype(np.int32)]
        # A palette's index means the same, whether or not it is shown.
        shown = file.table is None or task.coding == "colours"
        if file.alpha is not None and shown and task.transparent != "hidden":
            clear = file.alpha == 0
            if not task.transparent and clear.any() and not np.array_equal(clear, labels == 0):
                raise InputError(
                    f"{path} has transparent pixels. Are they {task.classes[0]!r}, or unlabelled? "
                    "Say with --transparent background or --transparent ignore."
                )
            labels[clear] = IGNORE if task.transparent == "ignore" else 0
        if labels.max() == _UNKNOWN:
            raise _unknown(path, task, values[labels == _UNKNOWN][0])
        return np.asarray(labels, np.uint8)

    def check(self, counts: Mapping[Path, NDArray[np.int64]], predicted: bool = False) -> None:
        """Refuses a set of masks whose objects were all read as pixels to ignore."""
        masks = [path for path, own in counts.items() if own[IGNORE] and not own[1:IGNORE].any()]
        remedy = (
            "If they are masks of 0 and 255, use --task saliency, or a class file of those ids."
        )
        if masks and not any(own[1:IGNORE].any() for own in counts.values()):
            raise InputError(
                f"{masks[0]} and its set hold no class but {self.task.classes[0]!r}, since "
                f"{IGNORE} means 'ignore'. {remedy}"
            )
        if masks and self.task.coding == "indices" and len(self.task.classes) == 2:
            log.warning(f"{len(masks)} files hold only 0 and 'ignore'. {remedy}{text.some(masks)}")

    def image(self, labels: Pixels) -> Image.Image:
        """A class gets the first of its codes."""
        if self.task.coding == "ids":
            ids = _first_codes(self.task)
            return Image.fromarray(ids.astype(np.uint8 if ids.max() < 256 else np.uint16)[labels])
        return images.with_palette(labels, _palette(self.task, images.PALETTE))

    def row(self, truth: Pixels, prediction: Pixels) -> Rows:
        """Each class's intersection, and then each one's union."""
        pairs = truth.astype(np.uint16) << 8 | prediction
        counts = np.bincount(pairs.ravel(), minlength=256 * 256).reshape(256, 256)[:IGNORE]
        known = slice(len(self.task.classes))
        both = counts.diagonal()[known]
        return np.asarray(np.r_[both, counts[known].sum(1) + counts[:, known].sum(0) - both], float)

    def headline(self, rows: Rows) -> Rows:
        both, union = np.split(rows, 2, axis=-1)
        return np.asarray(ratio(ratio(both, union).sum(-1), (union > 0).sum(-1)))

    def scores(self, rows: Rows) -> dict[str, Any]:
        """The keys are "miou", and "iou", which maps each class's name to its score or None."""
        total = rows.sum(0)
        if not total.any():
            raise InputError(f"every label is {IGNORE} (ignore), so there is nothing to score.")
        iou = [float(both / union) if union else None for both, union in total.reshape(2, -1).T]
        return {"miou": float(self.headline(total)), "iou": dict(zip(self.task.classes, iou))}

    def lines(self, scores: dict[str, Any]) -> list[tuple[str, float | None]]:
        return [*scores["iou"].items(), (self.title, scores["miou"])]

    def show(self, value: float, sign: str = "") -> str:
        return f"{100 * value:{sign}.2f}"


def _palette(task: Task, default: Pixels) -> Pixels:
    colours = default.copy()
    if task.coding == "colours":
        colours[: len(task.classes)] = _first_codes(task)[:, None] >> [16, 8, 0] & 255
    return colours


def _first_codes(task: Task) -> NDArray[np.int64]:
    first = {label: code for code, label in reversed(task.codes)}
    return np.array([first[label] for label in range(len(task.classes))])


@functools.lru_cache(maxsize=2)
def _table(task: Task) -> NDArray[np.uint16]:
    """The label of each value that a file can hold."""
    if task.coding == "indices":
        codes = {label: label for label in (*range(len(task.classes)), IGNORE)}
    else:
        codes = {IGNORE: IGNORE} if task.coding == "ids" else {}
        codes.update(task.codes)
    size = 2 ** (24 if task.coding == "colours" else 16)
    table = np.full(size, codes.pop(OTHER, _UNKNOWN), np.uint16)
    table[list(codes)] = list(codes.values())
    return table


def _colours(file: Decoded) -> NDArray[np.uint32]:
    channels = images.rgb(file.colours, depth.FULL).astype(np.uint32)
    return np.asarray(channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2], np.uint32)


def _numbers(file: Decoded) -> NDArray[Any]:
    """A palette image gives its indices, not its colours."""
    values = file.values
    if values.ndim == 3 and (values != values[..., :1]).any():
        raise InputError(
            f"{file.path} holds colours, not class indices. Give --classes a file of "
            "`name, #rrggbb` lines."
        )
    return values[..., 0] if values.ndim == 3 else values


def _unknown(path: Path, task: Task, value: Any) -> InputError:
    if task.coding == "indices":
        return InputError(
            f"{path} has label {value}, but the classes are 0 to {len(task.classes) - 1}, and "
            f"{IGNORE} to ignore. Check the task, or give --classes a file of `name, id` lines."
        )
    code = f"#{int(value):06x}" if task.coding == "colours" else value
    return InputError(
        f"{path} holds {code}, which the class file lacks. Add it to a class, or add the line "
        f"`ignore, {code}`, or `ignore, *` for every code that isn't listed."
    )
