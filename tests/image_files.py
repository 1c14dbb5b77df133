"""Draws image files in each format, depth and orientation, without the package's help."""

import struct
import zlib

import numpy as np
from PIL import Image

# What undoes each EXIF orientation.
_STORING = (None, "FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM")
_STORING += ("TRANSPOSE", "ROTATE_90", "TRANSVERSE", "ROTATE_270")


def stored(upright, orientation):
    """The pixels that a file with this orientation holds."""
    height, width = upright.shape[:2]
    places = Image.fromarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
    if orientation > 1:
        places = places.transpose(Image.Transpose[_STORING[orientation - 1]])
    return upright.reshape(-1, *upright.shape[2:])[np.asarray(places)]


def _exif(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def save(path, upright, orientation=1, **options):
    """By Pillow, which has no colour of more than 8 bits."""
    Image.fromarray(stored(upright, orientation)).save(path, exif=_exif(orientation), **options)


def save_png(path, upright, orientation=1):
    """In 16 bits, with one to four channels."""
    values = np.atleast_3d(stored(upright, orientation)).astype(">u2")
    height, width, channels = values.shape
    chunks = (
        b"IHDR" + struct.pack(">IIBB3x", width, height, 16, (0, 4, 2, 6)[channels - 1]),
        b"eXIf" + _exif(orientation).tobytes()[6:],
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in values)),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def save_tiff(path, upright, orientation=1, order="<", planar=False, deflate=False):
    values = np.atleast_3d(stored(upright, orientation))
    values = values.astype(values.dtype.newbyteorder(order))
    height, width, channels = values.shape
    strips = [plane.tobytes() for plane in (np.moveaxis(values, 2, 0) if planar else [values])]
    strips = [zlib.compress(strip) if deflate else strip for strip in strips]
    sizes = list(map(len, strips))
    tags = {256: [width], 257: [height], 258: [8 * values.itemsize] * channels}
    tags.update({259: [8 if deflate else 1], 262: [2 if channels > 2 else 1]})
    tags.update({273: np.cumsum([8, *sizes[:-1]]).tolist(), 274: [orientation], 277: [channels]})
    tags.update({279: sizes, 284: [1 + planar], 339: [1 + (values.dtype.kind == "i")] * channels})
    body, entries = b"".join(strips), b""
    for tag, numbers in tags.items():
        data = struct.pack(f"{order}{len(numbers)}H", *numbers)
        if len(data) > 4:
            body, data = body + data, struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI4s", tag, 3, len(numbers), data)
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    path.write_bytes(head + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4))


def save_pnm(path, values, top, plain=False):
    head = (
        f"P{values.ndim + 3 * (not plain)}\n# drawn\n{values.shape[1]} {values.shape[0]}\n{top}\n"
    )
    raster = values.astype(">u2" if top > 255 else "u1").tobytes()
    path.write_bytes(
        head.encode() + (" ".join(map(str, values.flat)).encode() if plain else raster)
    )
