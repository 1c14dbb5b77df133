"""Training samples, with DeepLab's augmentation: scale, pad, crop and mirror."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence, Tuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from densegcrf.data.depth import FULL
from densegcrf.data.lists import Pair, read_list
from densegcrf.recipes import STRIDE, Conventions, Recipe
from densegcrf.tasks import IGNORE, Task

Sample = Tuple[NDArray[np.float32], NDArray[np.uint8]]
_READING = ("coding", "codes", "levels", "drawn_on", "transparent")


def net_input(
    image: NDArray[np.uint8], size: tuple[int, int], conventions: Conventions
) -> NDArray[np.float32]:
    """Normalises an RGB image, and pads it below and to the right with the mean, to 3 x size."""
    data = np.zeros((3, *size), np.float32)
    height, width = image.shape[:2]
    for channel, plane in enumerate(data[::-1] if conventions.bgr else data):
        table = (np.arange(256) - conventions.mean[channel]) / conventions.std[channel]
        plane[:height, :width] = table.astype(np.float32)[image[..., channel]]
    return data


@dataclass(frozen=True)
class Samples:
    """An endless sequence of samples. Each depends only on these fields and on its index.

    Every epoch visits each image once. The fields are the data layer's options.
    """

    source: str
    class_count: int
    crop: int
    scales: Sequence[float]
    mean: Sequence[float]
    std: Sequence[float]
    seed: int
    phase: int
    bgr: bool = False
    coding: str = "indices"
    codes: Sequence[Sequence[int]] = ()
    # These defaults are how the files of a prototxt without them have always been read.
    levels: Sequence[int] = FULL
    drawn_on: str = "upright"
    transparent: str = "hidden"

    @classmethod
    def of(cls, source: str, task: Task, recipe: Recipe, fed: Conventions, phase: int) -> Samples:
        reading = {name: getattr(task, name) for name in _READING}
        augmentation = recipe.crop, recipe.scales, fed.mean, fed.std, recipe.seed
        return cls(source, len(task.classes), *augmentation, phase, fed.bgr, **reading)

    @functools.cached_property
    def _task(self) -> Task:
        fields = {name: getattr(self, name) for name in _READING}
        fields.update(codes=tuple(map(tuple, self.codes)), levels=tuple(self.levels))
        return replace(Task.numbered(self.class_count), **fields)

    @functools.cached_property
    def pairs(self) -> list[Pair]:
        return read_list(Path(self.source))

    def __getitem__(self, index: int) -> Sample:
        return self.make(self.pairs, index)

    def make(self, pairs: Sequence[Pair], index: int) -> Sample:
        """The net's input, 3 x crop x crop, and its labels at the net's stride."""
        epoch, position = divmod(index, len(pairs))
        pair = pairs[_order(self.seed, self.phase, epoch, len(pairs))[position]]
        random = np.random.default_rng([self.seed, self.phase, 1, index])
        image, labels = pair.read(self._task)
        image, labels = _scaled_crop(image, labels, random.choice(self.scales), self.crop, random)
        conventions = Conventions(tuple(self.mean), tuple(self.std), self.bgr)
        data = net_input(image, (self.crop, self.crop), conventions)
        padded = np.full((self.crop, self.crop), IGNORE, np.uint8)
        padded[: labels.shape[0], : labels.shape[1]] = labels
        if random.integers(2):
            data, padded = data[..., ::-1], padded[:, ::-1]
        return np.ascontiguousarray(data), padded[::STRIDE, ::STRIDE].copy()


@functools.lru_cache(maxsize=2)
def _order(seed: int, phase: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, phase, 0, epoch]).permutation(count)


def _scaled_crop(
    image: NDArray[np.uint8],
    labels: NDArray[np.uint8],
    scale: float,
    crop: int,
    random: np.random.Generator,
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """A random window of at most crop x crop of the scaled pair. Only the window is resampled."""
    sizes, starts, ends = [], [], []
    for length in labels.shape[::-1]:
        scaled = max(1, round(length * scale))
        sizes.append(min(scaled, crop))
        start = int(random.integers(scaled - sizes[-1] + 1))
        starts.append(start * length / scaled)
        ends.append((start + sizes[-1]) * length / scaled)
    size, box = (sizes[0], sizes[1]), (starts[0], starts[1], ends[0], ends[1])
    return (
        np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR, box)),
        np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST, box)),
    )
