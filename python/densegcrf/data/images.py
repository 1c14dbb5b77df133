"""Reads and writes image files."""

from __future__ import annotations

from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from densegcrf import atomic
from densegcrf.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
PREDICTION = "densegcrf predict"  # The Software field of the PNGs that may be replaced.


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
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large: {error} Cut it into parts.") from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
        raise InputError(f"can't read {path} as an image: {error}. Replace the file.") from None


def read_stored(path: Path | str, lossless: bool = False) -> Image.Image:
    """The image in its own mode, turned as its EXIF tag says."""
    with _opened(path) as stored:
        if lossless and stored.format in ("JPEG", "MPO"):
            raise InputError(f"{path} is a JPEG, which blurs labels. Export the labels as PNG.")
        if stored.mode == "LAB":
            raise InputError(f"{path} is in Lab colours. Save it in RGB.")
        return ImageOps.exif_transpose(stored)


def read_image(path: Path | str) -> NDArray[np.uint8]:
    """H x W x 3 in RGB, turned as its EXIF tag says."""
    image = read_stored(path)
    if image.mode == "F":
        raise InputError(f"{path} holds floats, whose range is unknown. Save it with 8 or 16 bits.")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip rather than scale.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


def check_same_size(
    path: Path, image: NDArray[np.uint8], labels_path: Path, labels: NDArray[np.uint8]
) -> None:
    if image.shape[:2] != labels.shape:
        raise InputError(
            f"{path} is {image.shape[1]}x{image.shape[0]}, but {labels_path} is "
            f"{labels.shape[1]}x{labels.shape[0]}. Give them the same size and orientation."
        )


def with_palette(labels: NDArray[np.uint8], palette: NDArray[np.uint8] = PALETTE) -> Image.Image:
    image = Image.fromarray(labels)
    image.putpalette(palette.tobytes())
    return image


def write_labels(path: Path, labels: NDArray[np.uint8], prediction: bool = False) -> None:
    write_png(path, with_palette(labels), prediction)


def write_image(path: Path, image: NDArray[np.uint8], prediction: bool = False) -> None:
    write_png(path, Image.fromarray(image), prediction)


def write_png(path: Path, image: Image.Image, prediction: bool = False) -> None:
    """`prediction` marks the file as one that a later prediction may replace."""
    text = PngImagePlugin.PngInfo()
    if prediction:
        text.add_text("Software", PREDICTION)
    # Photos gain little from harder compression, and take several times as long.
    level = 1 if image.mode.startswith("RGB") else 6
    with atomic.replacing(path) as partial:
        image.save(partial, "PNG", pnginfo=text, compress_level=level)


def is_prediction(path: Path) -> bool:
    try:
        with _opened(path) as image:
            return bool(image.info.get("Software") == PREDICTION)
    except InputError:
        return False


def overlay(
    image: NDArray[np.uint8], labels: NDArray[np.uint8], palette: NDArray[np.uint8] = BRIGHT_PALETTE
) -> NDArray[np.uint8]:
    """The photo, with every class but the background tinted in its colour."""
    return np.where(labels[..., None] == 0, image, image // 2 + (palette // 2)[labels])


def in_folder(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """The folder's own image files, without hidden ones such as macOS leaves."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Check the path.")
    paths = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in suffixes and not path.name.startswith(".")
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
