"""Drawn scenes in which far-apart regions must agree.

Each scene has striped discs and dotted squares. All shapes of a kind have the same class, but
only one of them is painted in its colour; the others are grey. A net that looks only nearby has
to guess those.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from densegcrf import atomic
from densegcrf.data import images
from densegcrf.tasks import Task

TASK = Task(("background", "red", "green", "yellow"), head_rates=(1,))
SIZE = 161
_GRID = 3
_SHAPES_PER_KIND = 3
_GREY = (170, 170, 170)
_PAINTS = (_GREY, (230, 60, 50), (60, 200, 80), (240, 220, 50))


def draw(random: np.random.Generator) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """One scene, and its labels."""
    y, x = np.mgrid[:SIZE, :SIZE]
    image = np.full((SIZE, SIZE, 3), random.uniform(25, 70, 3))
    labels = np.zeros((SIZE, SIZE), np.uint8)
    cells = random.permutation(_GRID**2)[: 2 * _SHAPES_PER_KIND].reshape(2, -1)
    classes = 1 + random.permutation(len(TASK.classes) - 1)
    for is_disc, kind, label in zip((True, False), cells, classes):
        for number, cell in enumerate(kind):
            centre = (np.array(divmod(cell, _GRID)) + 0.5) * SIZE / _GRID + random.uniform(-4, 4, 2)
            dy, dx, radius = y - centre[0], x - centre[1], random.uniform(18, 22)
            if is_disc:
                inside, dark = np.hypot(dy, dx) < radius, dy % 6 < 2
            else:
                inside = np.maximum(abs(dy), abs(dx)) < 0.88 * radius
                dark = (dy % 7 < 3) & (dx % 7 < 3)
            image[inside] = _PAINTS[label] if number == 0 else _GREY
            image[inside & dark] *= 0.5
            labels[inside] = label
    image += random.normal(0, 6, image.shape)
    return image.clip(0, 255).astype(np.uint8), labels


def write_set(folder: Path, name: str, count: int, seed: int) -> Path:
    """Writes scenes and their labels under `folder`, and returns their list, NAME.txt."""
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    lines = []
    for index in range(count):
        image, labels = draw(np.random.default_rng([seed, index]))
        file = f"{name}_{index:04}.png"
        images.write_image(folder / "images" / file, image)
        images.write_labels(folder / "labels" / file, labels)
        lines.append(f"images/{file} labels/{file}\n")
    atomic.write_text(folder / f"{name}.txt", "".join(lines))
    return folder / f"{name}.txt"
