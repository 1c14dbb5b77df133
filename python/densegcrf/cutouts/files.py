"""Cuts an object out of one photo's file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

import numpy as np
from PIL import Image

from densegcrf.cutouts.api import Cutout, cutout
from densegcrf.cutouts.grid import Mask, Photo, dilate
from densegcrf.cutouts.methods import Cutter
from densegcrf.data import images
from densegcrf.data.decoding import Decoded
from densegcrf.errors import InputError

_VIVID = 80  # By how much a stroke's own channel exceeds the other two.
_CHANGED = 50  # By how much it differs from the photo, which may be red or green itself.
_OUTLINE = (255, 230, 0)


@dataclass(frozen=True)
class Targets:
    """The PNG files to write."""

    transparent: Path | None = None
    mask: Path | None = None
    overlay: Path | None = None
    plot: Path | None = None
    overwrite: bool = False
    soft: bool = False

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.transparent, self.mask, self.overlay, self.plot) if path]

    def check(self, inputs: Sequence[Path]) -> None:
        taken = {path.resolve() for path in inputs}
        for path in self.paths:
            if path.suffix.lower() != ".png" or path.is_dir():
                raise InputError(f"{path} would be a PNG file. Give it a name that ends in .png.")
            if path.resolve() in taken:
                raise InputError(f"{path} is an input, or another output. Choose another name.")
            if path.exists() and not self.overwrite:
                raise InputError(f"{path} exists. Choose another name, or add --overwrite.")
            taken.add(path.resolve())


def cut_file(
    photo: Path,
    box: Sequence[float] | None,
    strokes: Path | None,
    method: Cutter,
    outputs: Targets,
    drawn_on: str = "",
) -> Cutout:
    """`strokes` is painted green on the object and red on the background."""
    outputs.check([photo, strokes or photo])
    if outputs.plot and method.name not in ("dual", "em"):
        raise InputError(f"{method.name} has no energy and bound to plot. Add --method dual.")
    file = images.read_photo(photo)
    image, alpha = _with_alpha(file)
    clear = alpha == 0
    if clear.all():
        raise InputError(f"{photo} is wholly transparent. Save it without its alpha channel.")
    foreground, background = None, clear
    if strokes:
        foreground, background = _read_strokes(strokes, file, image, drawn_on)
        foreground, background = foreground & ~clear, background | clear
    if clear.any():
        # The colours hidden there are arbitrary, so they give way to black or white.
        image = np.where(clear[..., None], np.uint8(255 * (image[~clear].mean() < 128)), image)
    result = cutout(
        image,
        box,
        method.name,
        foreground=foreground,
        background=background,
        max_side=method.max_side,
        soft=outputs.soft,
    )
    for path in outputs.paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    profile = file.info.get("icc_profile") or b""
    profile = profile if profile[16:20] == b"RGB " else None  # One for grey or CMYK no longer fits.
    cover = result.mask * np.uint8(255) if result.alpha is None else result.alpha
    if outputs.transparent:
        alpha = np.minimum(alpha, cover)
        # What was cut away is blanked, so that it can't be recovered from the file.
        cut = Image.fromarray(np.dstack([image, alpha]) * (alpha > 0)[..., None])
        images.write_png(outputs.transparent, cut, profile=profile)
    if outputs.mask:
        images.write_image(outputs.mask, cover)
    if outputs.overlay:
        shown = Image.fromarray(outlined(image, result.mask))
        images.write_png(outputs.overlay, shown, profile=profile)
    if outputs.plot:
        from densegcrf.cutouts.plot import write_plot  # Matplotlib is slow to import.

        write_plot(outputs.plot, result)
    return result


def outlined(image: Photo, mask: Mask) -> Photo:
    """The photo with the object outlined, and all else dimmed."""
    shown = image >> (~mask).view(np.uint8)[..., None]
    shown[dilate(mask, 1 + max(mask.shape) // 1000) & ~mask] = _OUTLINE
    return shown


def _with_alpha(file: Decoded) -> tuple[Photo, Photo]:
    image = images.rgb(file.colours)
    return image, np.full(image.shape[:2], 255, np.uint8) if file.alpha is None else file.alpha


def _read_strokes(path: Path, file: Decoded, photo: Photo, drawn_on: str) -> tuple[Mask, Mask]:
    layer = images.read_photo(path)
    paint, alpha = (images.fitted(part, layer, file, drawn_on) for part in _with_alpha(layer))
    red, green, blue = np.moveaxis(paint, 2, 0).astype(np.int16, order="C")
    changes = [abs(part - photo[..., index]) for index, part in enumerate((red, green, blue))]
    # On a layer that is mostly clear, green paint on a green object is a stroke too.
    alone = (alpha == 0).mean() > 0.5 and file.alpha is None
    painted = (alone | (np.maximum.reduce(changes) > _CHANGED)) & (alpha > 127)
    foreground = painted & (green - np.maximum(red, blue) > _VIVID)
    background = painted & (red - np.maximum(green, blue) > _VIVID)
    if not (foreground.any() or background.any()):
        raise InputError(
            f"{path} has no strokes. Paint pure green on the object, and pure red on the rest."
        )
    return foreground, background
