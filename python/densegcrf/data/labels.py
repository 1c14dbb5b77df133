"""Reads and writes label files in a task's coding."""

from __future__ import annotations

import functools
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np
from PIL import Image

from densegcrf.data import depth, images, matlab, text
from densegcrf.data.decoding import Decoded, decode
from densegcrf.errors import InputError
from densegcrf.tasks import IGNORE, OTHER, Task

if TYPE_CHECKING:
    from numpy.typing import NDArray

SUFFIXES = (*images.SUFFIXES, ".mat")
_UNKNOWN = 256
_log = logging.getLogger(__name__)


def read_labels(path: Path, task: Task, photo: Decoded | None = None) -> NDArray[np.uint8]:
    """H x W class indices, with 255 for the pixels to ignore, made to fit the photo if given."""
    if path.suffix.lower() == ".mat":
        file = Decoded(path, matlab.read_values(path, task), None, None, 1, {})
    else:
        file = decode(path)
    labels = _mask(file) if task.coding == "mask" else _classes(file, task)
    return images.fitted(labels, file, photo, task.drawn_on) if photo else labels


def read_map(path: Path) -> NDArray[np.uint8]:
    """A saliency map or mask, from 0 to 255. One that holds just 0 and 1 is stretched."""
    return _map(decode(path))


def count(labels: NDArray[np.uint8]) -> NDArray[np.int64]:
    return np.bincount(labels.ravel(), minlength=IGNORE + 1)


def check_counts(counts: Mapping[Path, NDArray[np.int64]], task: Task) -> None:
    """Refuses a set of masks whose objects were all read as pixels to ignore."""
    masks = [path for path, own in counts.items() if own[IGNORE] and not own[1:IGNORE].any()]
    remedy = "If they are masks of 0 and 255, use --task saliency, or a class file with those ids."
    if masks and not any(own[1:IGNORE].any() for own in counts.values()):
        raise InputError(
            f"{masks[0]} and its set hold no class but {task.classes[0]!r}, since {IGNORE} means "
            f"'ignore'. {remedy}"
        )
    if masks and task.coding == "indices" and len(task.classes) == 2:
        _log.warning(f"{len(masks)} files hold only 0 and 'ignore'. {remedy}{text.some(masks)}")


def _classes(file: Decoded, task: Task) -> NDArray[np.uint8]:
    path, table = file.path, _table(task)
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
                f"{path} has transparent pixels. Are they {task.classes[0]!r}, or unlabelled? Say "
                "with --transparent background or --transparent ignore."
            )
        labels[clear] = IGNORE if task.transparent == "ignore" else 0
    if labels.max() == _UNKNOWN:
        raise _unknown(path, task, values[labels == _UNKNOWN][0])
    return np.asarray(labels, np.uint8)


def _mask(file: Decoded) -> NDArray[np.uint8]:
    values = _map(file)
    levels = np.flatnonzero(count(values)).tolist()
    if len(levels) == 2 and levels[0] == 0:  # One ink on black, however dark.
        return np.asarray(values > 0, np.uint8)
    if levels == [0, 1, IGNORE] or (len(levels) > 1 and levels[-1] <= 16):
        raise InputError(
            f"{file.path} holds {levels}. Are they grey levels, or classes? Save the object as 255 "
            "and the rest as 0, or use --classes."
        )
    return np.asarray(values >= 128, np.uint8)


def _map(file: Decoded) -> NDArray[np.uint8]:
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


def label_image(labels: NDArray[np.uint8], task: Task) -> Image.Image:
    """The labels as the task's own files hold them. A class gets the first of its codes."""
    if task.coding == "mask":
        return Image.fromarray(labels * np.uint8(255))
    if task.coding == "ids":
        ids = _first_codes(task)
        return Image.fromarray(ids.astype(np.uint8 if ids.max() < 256 else np.uint16)[labels])
    return images.with_palette(labels, palette(task, images.PALETTE))


def palette(task: Task, default: NDArray[np.uint8] = images.BRIGHT_PALETTE) -> NDArray[np.uint8]:
    """256 x 3: the colour of each label."""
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
