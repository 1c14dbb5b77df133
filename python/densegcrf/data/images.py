"""Reads photos and labels, and writes labels and overlays."""

from __future__ import annotations

from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from densegcrf import atomic
from densegcrf.errors import InputError
from densegcrf.tasks import IGNORE

if TYPE_CHECKING:
    from numpy.typing import NDArray

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_PREDICTION = "densegcrf predict"  # The Software field of the PNGs that may be replaced.


def _voc_palette() -> NDArray[np.uint8]:
    """PASCAL VOC deals a label's bits out to red, green and blue, from their top bits down."""
    labels = np.arange(256)[:, None]
    palette = np.zeros((256, 3), np.int64)
    for place in range(3):
        palette |= (labels >> (3 * place + np.arange(3)) & 1) << (7 - place)
    return palette.astype(np.uint8)


PALETTE = _voc_palette()
BRIGHT_PALETTE = (PALETTE * 1.7).clip(0, 255).astype(np.uint8)


@contextmanager
def _opened(path: Path | str) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except FileNotFoundError:
        raise InputError(f"{path} doesn't exist. Check the path.") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"can't read {path} as an image: {error}. Replace the file.") from None


def read_image(path: Path | str) -> NDArray[np.uint8]:
    """H x W x 3 in RGB, turned as its EXIF tag says."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode == "F":
        raise InputError(f"{path} holds floats, whose range is unknown. Save it with 8 or 16 bits.")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip rather than scale.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


def read_labels(path: Path, class_count: int) -> NDArray[np.uint8]:
    """H x W class indices. A palette PNG gives its indices, not its colours."""
    with _opened(path) as stored:
        if stored.format == "JPEG":
            raise InputError(f"{path} is a JPEG, which blurs labels. Export the labels as PNG.")
        image = ImageOps.exif_transpose(stored)
    labels = np.asarray(image)
    if labels.ndim == 3:
        colours = labels[..., : 1 if image.mode == "LA" else 3]
        if (colours != colours[..., :1]).any():
            raise InputError(
                f"{path} holds colours, not class indices. Save it as a greyscale or palette PNG "
                f"with values from 0 to {class_count - 1}."
            )
        labels = colours[..., 0]
    if image.mode == "1":
        labels = labels != 0  # Pillow's booleans hold 255.
    wrong = ((labels < 0) | (labels >= class_count)) & (labels != IGNORE)
    if image.mode == "F":
        wrong |= labels != labels.round()
    if wrong.any():
        raise InputError(
            f"{path} has label {labels[wrong][0]}, but the classes are 0 to {class_count - 1}, "
            f"and {IGNORE} to ignore. Check the task or the number of classes."
        )
    return labels.astype(np.uint8)


def check_same_size(
    path: Path, image: NDArray[np.uint8], labels_path: Path, labels: NDArray[np.uint8]
) -> None:
    if image.shape[:2] != labels.shape:
        raise InputError(
            f"{path} is {image.shape[1]}x{image.shape[0]}, but {labels_path} is "
            f"{labels.shape[1]}x{labels.shape[0]}. Give them the same size and orientation."
        )


def write_labels(path: Path, labels: NDArray[np.uint8], prediction: bool = False) -> None:
    image = Image.fromarray(labels)
    image.putpalette(PALETTE.tobytes())
    _write_png(path, image, prediction, compress_level=6)


def write_image(path: Path, image: NDArray[np.uint8], prediction: bool = False) -> None:
    # Photos gain little from harder compression, and take several times as long.
    _write_png(path, Image.fromarray(image), prediction, compress_level=1)


def _write_png(path: Path, image: Image.Image, prediction: bool, compress_level: int) -> None:
    text = PngImagePlugin.PngInfo()
    if prediction:
        text.add_text("Software", _PREDICTION)
    with atomic.replacing(path) as partial:
        image.save(partial, "PNG", pnginfo=text, compress_level=compress_level)


def is_prediction(path: Path) -> bool:
    try:
        with _opened(path) as image:
            return bool(image.info.get("Software") == _PREDICTION)
    except InputError:
        return False


def overlay(image: NDArray[np.uint8], labels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The photo, with every class but the background tinted in its colour."""
    return np.where(labels[..., None] == 0, image, image // 2 + (BRIGHT_PALETTE // 2)[labels])


def in_folder(folder: Path) -> list[Path]:
    """The folder's own image files, without hidden ones such as macOS leaves."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Check the path.")
    paths = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
    )
    if not paths:
        raise InputError(f"{folder} holds no images. Name the folder that the files are in.")
    return paths


def by_stem(paths: list[Path]) -> dict[str, Path]:
    """Results are named and matched by stem, so two files can't share one."""
    found: dict[str, Path] = {}
    for path in paths:
        if found.setdefault(path.stem, path) != path:
            raise InputError(f"{found[path.stem]} and {path} have the same stem. Rename one.")
    return found
