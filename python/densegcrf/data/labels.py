"""Reads and writes label files in a task's coding."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from densegcrf.data import images, matlab
from densegcrf.errors import InputError
from densegcrf.tasks import IGNORE, OTHER, Task

if TYPE_CHECKING:
    from numpy.typing import NDArray

SUFFIXES = (*images.SUFFIXES, ".mat")
_UNKNOWN = 256


def read_labels(path: Path, task: Task) -> NDArray[np.uint8]:
    """H x W class indices, with 255 for the pixels to ignore."""
    if task.coding == "mask":
        return (read_map(path) >= 128).astype(np.uint8)
    if path.suffix.lower() == ".mat":
        values = matlab.read_values(path, task)
    else:
        image = images.read_stored(path, lossless=True)
        values = _colours(image) if task.coding == "colours" else _numbers(path, image)
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise _unknown(path, task, values[values != values.round()][0])
    table = _table(task)
    if values.min() < 0 or values.max() >= len(table):
        raise _unknown(path, task, values.min() if values.min() < 0 else values.max())
    labels = table[values if values.dtype.kind == "u" else values.astype(np.int32)]
    if labels.max() == _UNKNOWN:
        raise _unknown(path, task, values[labels == _UNKNOWN][0])
    return np.asarray(labels, np.uint8)


def read_map(path: Path) -> NDArray[np.uint8]:
    """A saliency map or mask, from 0 to 255. One that holds just 0 and 1 is stretched."""
    image = images.read_stored(path)
    if image.mode == "P" and np.ptp(np.asarray(image.convert("RGB")), axis=2).any():
        return np.where(np.asarray(image) > 0, 255, 0).astype(np.uint8)  # Indices, in any colours.
    if image.mode in ("LA", "RGBA") and np.asarray(image)[..., -1].min() < 255:
        # A mask that is drawn on a transparent ground, in any colour.
        values = np.asarray(image.convert("LA"), np.uint16)
        grey, alpha = values[..., 0], values[..., 1]
        values = alpha if np.ptp(grey[alpha > 0].tolist() or 0) == 0 else grey * alpha // 255
    elif image.mode[0] in "IF":
        values = np.asarray(image)
    else:
        values = np.asarray(image.convert("L"))
    top = values.max()
    if not 0 <= values.min() <= top < 2**16:
        raise InputError(f"{path} has values outside 0 to 65535. Save it as an 8-bit PNG.")
    if top <= 1:
        return np.asarray(np.rint(values * 255.0), np.uint8)
    return np.asarray(values // 257 if top > 255 else values, np.uint8)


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


def _colours(image: Image.Image) -> NDArray[np.uint32]:
    channels = np.asarray(image.convert("RGBA").convert("RGB"), np.uint32)
    return np.asarray(channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2], np.uint32)


def _numbers(path: Path, image: Image.Image) -> NDArray[Any]:
    """A palette image gives its indices, not its colours."""
    values = np.asarray(image)
    if image.mode == "1":
        return np.asarray(values != 0, np.uint8)  # Pillow's booleans hold 255.
    if values.ndim == 2:
        return values
    colours = values[..., : 1 if image.mode == "LA" else 3]
    if (colours != colours[..., :1]).any():
        raise InputError(
            f"{path} holds colours, not class indices. Give --classes a file of `name, #rrggbb` "
            "lines."
        )
    return colours[..., 0]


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
