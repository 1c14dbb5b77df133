"""Shows what one pixel is coupled to."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from densegcrf.errors import InputError
from densegcrf.inference.scores import Scores, enlarged
from densegcrf.recipes import STRIDE

_FOLLOWS, _OPPOSES = (255, 40, 0), (0, 110, 255)


def coupling(segmenter: Any, scores: Scores, x: int, y: int) -> tuple[int, NDArray[np.float32]]:
    """The class of pixel (x, y), and how the CRF passes on a vote for that class there.

    `scores` are those of the segmenter's last image. The vote adds 1 to the class's unary score,
    less its mean over classes, which a softmax doesn't see. The map, h x w, is the change in the
    class's score at the other pixels, less its mean over classes too. The CRF is linear, so this
    is exact.
    """
    height, width = scores.size
    if not (0 <= x < width and 0 <= y < height):
        raise InputError(f"({x}, {y}) is outside this {width}x{height} image. Give x, then y.")
    row, column = round(y / STRIDE), round(x / STRIDE)
    label = int(scores.crf[:, row, column].argmax())
    vote = np.zeros_like(scores.unary)
    vote[:, row, column] = np.eye(len(vote))[label] - 1 / len(vote)
    change = segmenter.respond(vote)
    response = change[label] - change.mean(0)
    response[row, column] = 0
    return label, response


def picture(
    image: NDArray[np.uint8], response: NDArray[np.float32], x: int, y: int, caption: str
) -> Image.Image:
    """The photo, red where it follows the ringed pixel and blue where it opposes it."""
    scale = max(float(abs(response).max()), 1e-30)
    strength = enlarged(response / np.float32(scale), (image.shape[0], image.shape[1]))[..., None]
    grey = np.asarray(Image.fromarray(image).convert("L"), np.float32)[..., None] * 0.6
    tint = np.where(strength > 0, _FOLLOWS, _OPPOSES).astype(np.uint8)
    result = Image.fromarray((grey + abs(strength) * (tint - grey)).astype(np.uint8))
    draw, radius = ImageDraw.Draw(result), max(4, max(image.shape) // 80)
    draw.ellipse(
        (x - radius, y - radius, x + radius, y + radius), outline="white", width=radius // 2
    )
    draw.text((3, 2), f"{caption}, up to {scale:.2g}".encode("ascii", "replace").decode(), "white")
    return result
