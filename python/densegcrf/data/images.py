"""Reads and writes image files."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from densegcrf import atomic
from densegcrf.data import decoding, depth, text
from densegcrf.data.depth import to_8_bits as to_8_bits
from densegcrf.errors import InputError
from densegcrf.ownership import PREDICTION

SUFFIXES = (
    *(".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm"),
    *(".tif", ".tiff", ".webp"),
)
LABEL_SUFFIXES = (*SUFFIXES, ".mat")
CUTOUT = "densegcrf cutout"  # The key of the text in labels that were made from boxes.
_LITTER = ("._", ".DS_Store", "Thumbs.db", "desktop.ini")  # What file managers leave.
log = logging.getLogger(__name__)


def _voc_palette() -> NDArray[np.uint8]:
    """PASCAL VOC deals a label's bits out to red, green and blue, from their top bits down."""
    labels = np.arange(256)[:, None]
    palette = np.zeros((256, 3), np.int64)
    for place in range(3):
        palette |= (labels >> (3 * place + np.arange(3)) & 1) << (7 - place)
    return palette.astype(np.uint8)


PALETTE = _voc_palette()
BRIGHT_PALETTE = (PALETTE * 1.7).clip(0, 255).astype(np.uint8)


def read_image(path: Path | str, levels: Sequence[int] = ()) -> NDArray[np.uint8]:
    """H x W x 3 in RGB, turned as its EXIF tag says.

    In a photo of more than 8 bits, the two `levels` become 0 and 255. They default to its own.
    """
    return rgb(read_photo(Path(path)).colours, levels)


def read_for(path: Path, levels: tuple[int, ...]) -> NDArray[np.uint8]:
    """As `read_image`, for a run to label: the photo must suit the run's levels."""
    colours = read_photo(path).colours
    if doubt := depth.doubt(path, depth.span(colours), levels):
        low, high = levels
        if colours.dtype != np.uint8 and ((colours < low) | (colours > high)).mean() > 0.95:
            raise InputError(f"{doubt} Say which values are black and white, with --levels.")
        log.warning(doubt)
    return rgb(colours, levels)


def read_photo(path: Path) -> decoding.Decoded:
    photo = decoding.decode(path)
    if photo.values.dtype.kind == "f":
        raise InputError(f"{path} holds floats, whose range is unknown. Save it with 8 or 16 bits.")
    return photo


def rgb(colours: NDArray[Any], levels: Sequence[int] = ()) -> NDArray[np.uint8]:
    """H x W x 3 in 8 bits, from grey or RGB of any depth."""
    values = to_8_bits(colours, levels)
    return values if values.ndim == 3 else np.dstack([values] * 3)


def turn_for(
    photo: decoding.Decoded, name: Path | str, shape: Sequence[float] | None, drawn_on: str
) -> int:
    """The EXIF orientation that fits something to the upright photo that it was drawn on.

    Some tools show a photo upright, and others as it is stored. `shape` is that of the canvas.
    """
    height, width = photo.values.shape[:2]
    if photo.orientation > 4 and height != width and shape and not drawn_on:
        drawn_on = "stored" if tuple(shape) == (width, height) else "upright"
    if photo.orientation > 1 and not drawn_on:
        raise InputError(
            f"{photo.path} has EXIF orientation {photo.orientation}. Does {name} fit the photo as "
            "viewers turn it, or as it is stored? Say with --drawn-on upright or --drawn-on stored."
        )
    return photo.orientation if drawn_on == "stored" else 1


def fitted(
    values: NDArray[Any], layer: decoding.Decoded, photo: decoding.Decoded, drawn_on: str
) -> NDArray[Any]:
    """`values`, which were read from `layer`, turned to fit the photo."""
    ours = CUTOUT in layer.info or layer.info.get("Software") == PREDICTION
    if layer.orientation == 1 and not ours:
        values = decoding.turned(values, turn_for(photo, layer.path, values.shape[:2], drawn_on))
    check_same_size(photo.path, photo.values, layer.path, values)
    return values


def check_same_size(path: Path, image: NDArray[Any], other: Path, labels: NDArray[Any]) -> None:
    if image.shape[:2] != labels.shape[:2]:
        raise InputError(
            f"{path} is {image.shape[1]}x{image.shape[0]}, but {other} is "
            f"{labels.shape[1]}x{labels.shape[0]}. Give them the same size and orientation."
        )


def with_palette(labels: NDArray[np.uint8], palette: NDArray[np.uint8] = PALETTE) -> Image.Image:
    image = Image.fromarray(labels)
    image.putpalette(palette.tobytes())
    return image


def write_labels(path: Path, labels: NDArray[np.uint8], **texts: str) -> None:
    write_png(path, with_palette(labels), **texts)


def write_image(path: Path, image: NDArray[np.uint8]) -> None:
    write_png(path, Image.fromarray(image))


def write_png(path: Path, image: Image.Image, profile: Any = None, **texts: str) -> None:
    info = PngImagePlugin.PngInfo()
    for key, value in texts.items():
        info.add_text(key, value)
    # Photos gain little from harder compression, and take several times as long.
    level = 1 if image.mode.startswith("RGB") else 6
    with atomic.replacing(path) as partial:
        image.save(partial, "PNG", pnginfo=info, compress_level=level, icc_profile=profile)


def overlay(
    image: NDArray[np.uint8], labels: NDArray[np.uint8], palette: NDArray[np.uint8] = BRIGHT_PALETTE
) -> NDArray[np.uint8]:
    """The photo, with every class but the background tinted in its colour."""
    return np.where(labels[..., None] == 0, image, image // 2 + (palette // 2)[labels])


def in_folder(
    folder: Path, suffixes: tuple[str, ...] = SUFFIXES, expected: tuple[str, ...] = ()
) -> list[Path]:
    """The folder's own image files. All else is named in the log, but for `expected` endings."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Check the path.")
    paths, others = [], []
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in suffixes and path.name[0] != "." and not path.is_dir():
            paths.append(path)
        elif not path.name.startswith(_LITTER) and not path.name.lower().endswith(expected):
            others.append(path.name + "/" * path.is_dir())
    passed = (
        f"Passed over {len(others)} in {folder}, since only its own visible files ending in "
        f"{' '.join(suffixes)} are read:{text.some(others)}"
    )
    if not paths:
        remedy = "Name the folder that the files are in, or convert them."
        raise InputError(f"{folder} holds no images. {remedy}" + f" {passed}" * bool(others))
    if others:
        log.warning(passed)
    return paths


def by_stem(paths: list[Path]) -> dict[str, Path]:
    """Results are named and matched by stem, so two files can't share one."""
    found: dict[str, Path] = {}
    for path in paths:
        if found.setdefault(path.stem, path) != path:
            raise InputError(f"{found[path.stem]} and {path} have the same stem. Rename one.")
    return found
