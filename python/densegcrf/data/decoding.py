"""Decodes an image file, with all of its bits. Every photo and label file is read through this."""

from __future__ import annotations

from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from densegcrf.errors import InputError

# Later Pillows know more, which Caffe's Python then couldn't read.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_BITS, _ORIENTATION, _PLANAR = 258, 274, 284  # TIFF's tags, which EXIF shares.


class Decoded(NamedTuple):
    """An image file, turned as its EXIF tag says.

    Attributes:
        values: As they are stored: H x W for grey levels or a palette's indices, or H x W x 3.
        table: What each value looks like in 8 bits, if it isn't itself.
        alpha: H x W, from 0 to 255, unless the image is opaque.
        orientation: The EXIF tag, which is 1 if the file is stored upright.
        info: Pillow's dictionary of the file's texts and colour profile, and its "format".
    """

    path: Path
    values: NDArray[Any]
    table: NDArray[np.uint8] | None
    alpha: NDArray[np.uint8] | None
    orientation: int
    info: dict[Any, Any]

    @property
    def colours(self) -> NDArray[Any]:
        """H x W x 3, or H x W for grey."""
        return self.values if self.table is None else self.table[self.values]


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Pillow's image, of which only the header has been read."""
    try:
        with path.open("rb") as stream, Image.open(stream, formats=_FORMATS) as image:
            yield image
    except FileNotFoundError:
        raise InputError(f"{path} doesn't exist. Check the path.") from None
    except (InputError, MemoryError, ModuleNotFoundError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large: {error} Cut it into parts.") from None
    except UnidentifiedImageError:
        raise InputError(
            f"can't read {path}: it isn't a grey or colour image in {', '.join(_FORMATS[:-1])} or "
            "WebP. Convert it to PNG, or replace it if it is damaged."
        ) from None
    except Exception as error:  # The decoders raise many kinds on a damaged file.
        raise InputError(f"can't read {path} as an image: {error}. Replace the file.") from None


def decode(path: Path) -> Decoded:
    with opened(path) as image:
        _check(path, image)
        table, alpha, turned_already = None, None, False
        orientation: Any = getattr(image, "tag_v2", {}).get(_ORIENTATION)  # Loading may remove it.
        if image.format == "PPM" and image.tile[0][0] != "raw" and image.mode != "1":
            values, table = _netpbm(image)
        elif image.mode in ("RGB", "RGBA", "LA") and _is_deep(image):
            values, alpha = _deep_colour(path, image)
        else:
            values, table, alpha = _by_pillow(image)
            turned_already = image.format == "TIFF"
        orientation = orientation or _exif(image).get(_ORIENTATION)
        info = {**image.info, "format": image.format}
    orientation = int(orientation) if orientation in range(2, 9) else 1
    turn = 1 if turned_already else orientation
    alpha = None if alpha is None or alpha.min() == 255 else turned(alpha, turn)
    return Decoded(path, turned(values, turn), table, alpha, orientation, info)


def turned(stored: NDArray[Any], orientation: int) -> NDArray[Any]:
    """The upright image, from the pixels of a file with this EXIF orientation."""
    rows, columns = ((1, 1), (1, -1), (-1, -1), (-1, 1))[(orientation - 1) % 4]
    upright = stored.swapaxes(0, 1) if orientation > 4 else stored
    return np.ascontiguousarray(upright[::rows, ::columns])


def _check(path: Path, image: Image.Image) -> None:
    if image.mode == "LAB" or (image.mode == "CMYK" and _is_deep(image)):
        raise InputError(f"{path} is in {image.mode} colours. Save it in RGB.")
    # A camera's JPEG may carry a preview, and a TIFF smaller copies of itself.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        size = image.size
        image.seek(1)
        if image.size == size:
            raise InputError(f"{path} holds several frames. Save each one as a file of its own.")
        image.seek(0)


def _is_deep(image: Any) -> bool:
    if image.format == "TIFF":
        return bool(np.max(image.tag_v2.get(_BITS, 1)) > 8)
    return image.format == "PNG" and ";16" in image.tile[0][3]


def _exif(image: Image.Image) -> Image.Exif:
    if image.format == "PNG":
        return image.getexif()
    exif = Image.Exif()  # In the other formats, only later Pillows would also look at XMP.
    exif.load(image.info.get("exif", b""))
    return exif


def _by_pillow(image: Image.Image) -> tuple[NDArray[Any], Any, Any]:
    """The values, their table, and the alpha channel."""
    image.info.pop("xmp", None)
    image.load()
    if image.mode[0] in "IF":
        return np.asarray(image), None, None
    clear = "A" in image.mode or "transparency" in image.info
    alpha = np.asarray(image.convert("RGBA").getchannel("A")) if clear else None
    if image.mode == "1":  # Pillow's booleans hold 255.
        return np.asarray(image.convert("L")) // 255, np.array([0, 255], np.uint8), alpha
    if image.mode == "P":
        table = np.array([*(image.getpalette() or []), *[0] * 768][:768], np.uint8)
        return np.asarray(image), table.reshape(256, 3), alpha
    mode = "L" if image.mode[0] == "L" else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode)), None, alpha


def _deep_colour(path: Path, image: Any) -> tuple[NDArray[Any], Any]:
    """The values and the alpha channel. Pillow would keep only their high bytes."""
    import imagecodecs

    decoder = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode
    values: Any = decoder(path.read_bytes())
    if image.format == "TIFF" and image.tag_v2.get(_PLANAR) == 2:
        values = np.moveaxis(values, 0, 2)
    alpha = (values[..., -1] >> 8).astype(np.uint8) if "A" in image.mode else None
    return values[..., 0] if values.shape[2] == 2 else values[..., :3], alpha


def _netpbm(image: Any) -> tuple[NDArray[Any], Any]:
    """The values and their table. Pillow would rescale them by the header's greatest value."""
    kind, _, start, (*_, top) = image.tile[0]
    shape = (image.height, image.width, 3)[: 2 + (image.mode == "RGB")]
    image.fp.seek(start)
    if kind == "ppm_plain":
        values = np.array(image.fp.read().split(), np.uint16)
    else:
        values = np.frombuffer(image.fp.read(), ">u2" if top > 255 else "u1")
    if top > 255:
        return values.reshape(shape).astype(np.uint16), None
    table = np.rint(np.arange(256) * 255 / top).clip(0, 255).astype(np.uint8)
    return values.reshape(shape).astype(np.uint8), table
