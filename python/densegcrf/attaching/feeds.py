"""What a user's image blob holds, and samples of it."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from densegcrf.attaching.own_net import OwnNet
from densegcrf.attaching.text import Field, is_true
from densegcrf.data import images, scenes
from densegcrf.recipes import Conventions

log = logging.getLogger(__name__)
SAMPLES = 8
_USUAL_SIDE = 321
# The mean and the deviation of ordinary photos' red, green and blue.
MEAN, DEVIATION = np.array(Conventions.mean), np.array(Conventions.std)


class Feed(NamedTuple):
    """Samples of the image blob, each C x H x W, and each channel's mean and deviation."""

    samples: Sequence[NDArray[np.float32]]
    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]

    @classmethod
    def measured(cls, samples: Sequence[NDArray[np.float32]]) -> Feed | None:
        """None if they are blank, as an Input layer's are."""
        if not any(sample.std((1, 2)).any() for sample in samples):
            return None
        pixels = np.hstack([sample.reshape(len(sample), -1) for sample in samples])
        deviation = pixels.std(1, dtype=float)
        return cls(samples, pixels.mean(1, dtype=float), np.where(deviation, deviation, 1))

    @classmethod
    def imitated(
        cls, own: OwnNet, kind: str | None, shape: Sequence[int], photos: Path | None
    ) -> Feed:
        """The photos, or else drawn scenes, as `kind` and the image's own layer say they'd be."""
        maker = _maker(own)
        decodes = re.fullmatch("(?!HDF5|Dummy).*Data", maker.get("type"))
        raw = decodes and not any(item.name.startswith("mean") for item in maker.options().fields)
        kind = kind or ("bgr-raw" if raw else "bgr")
        scale = (maker.numbers("transform_param", "scale") or [1])[0]
        log.info("%r is taken to hold %s, times %g. See --inputs.", own.image, kind, scale)
        order, _, form = kind.partition("-")
        mean, deviation = {
            "": (0 * MEAN, DEVIATION),
            "raw": (MEAN, DEVIATION),
            "unit": (MEAN / 255, DEVIATION / 255),
            "normalised": (0 * MEAN, np.ones(3)),
        }[form]

        def channels(rgb: Any) -> Any:
            """The last axis as the blob has it. A channel that is no colour gets the grey."""
            colours = list(rgb.T[::-1] if order == "bgr" else rgb.T) * (shape[0] >= 3)
            return np.transpose(colours + [rgb.T.mean(0)] * (shape[0] - len(colours)))

        if photos:
            pictures = [images.read_image(path) for path in images.in_folder(photos)[:SAMPLES]]
        else:
            random = np.random.default_rng(0)
            pictures = [scenes.draw(random)[0] for _ in range(SAMPLES)]
        samples = []
        for picture in pictures:
            pixels = np.asarray(Image.fromarray(picture).resize((shape[2], shape[1])))
            values = scale * (mean + deviation * (pixels - MEAN) / DEVIATION)
            samples.append(channels(values).transpose(2, 0, 1).astype(np.float32))
        return cls(samples, scale * channels(mean), scale * channels(deviation))


def stated_shape(own: OwnNet) -> list[int]:
    """The image's channels, height and width, as far as the prototxt shows them."""
    maker, names = _maker(own), own.net.values("input")
    if own.image in names:
        place, shapes = names.index(own.image), own.net.all("input_shape")
        found = own.net.numbers("input_dim")[4 * place + 1 : 4 * place + 4]
        found = found or [side for shape in shapes[place:][:1] for side in shape.numbers("dim")][1:]
    else:
        stated = maker.options()
        colour = is_true(stated.get("is_color", default="1")) > is_true(stated.get("force_gray"))

        def first(*names: str, default: int) -> float:
            return next((size for name in names for size in stated.numbers(name) if size), default)

        means = len(maker.values("transform_param", "mean_value"))
        found = [first("channels", default=max(3, means) if colour else 1)] + [
            first("crop_size", f"crop_{side}", f"new_{side}", side, default=0)
            for side in ("height", "width")
        ]
    if len(found) == 3 and all(found):
        return [int(side) for side in found]
    guess = [int(found[0]) if found else 3, _USUAL_SIDE, _USUAL_SIDE]
    log.warning("The image is taken to be %dx%dx%d. Say otherwise with --shape.", *guess)
    return guess


def _maker(own: OwnNet) -> Field:
    return own.feeders[-1] if own.feeders else Field("")
