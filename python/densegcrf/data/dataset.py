"""Training and validation images, checked in one pass before training starts."""

from __future__ import annotations

import hashlib
import logging
import os
from dataclasses import dataclass, replace
from typing import NamedTuple, Sequence, Tuple

import numpy as np
from numpy.typing import NDArray
from tqdm.contrib.concurrent import thread_map

from densegcrf.data import depth, images
from densegcrf.data.lists import Pair
from densegcrf.data.text import some
from densegcrf.errors import InputError
from densegcrf.runtime import hardware
from densegcrf.tasks import IGNORE, Task
from densegcrf.tasks.kind import count

_MAX_WEIGHT_RATIO = 20
log = logging.getLogger(__name__)


Content = Tuple[str, str]  # Digests of a photo's pixels, and of its labels.


class _Facts(NamedTuple):
    content: Content
    counts: NDArray[np.int64]
    size: tuple[int, ...]
    span: depth.Levels


@dataclass(frozen=True)
class Dataset:
    """Attributes:
    pixels: How many of the training pixels each class has.
    largest: The height and width of the largest validation image.
    contents: What each pair holds, wherever its files are.
    """

    task: Task
    training: list[Pair]
    validation: list[Pair]
    pixels: tuple[int, ...]
    largest: tuple[int, ...]
    contents: dict[Pair, Content]

    @classmethod
    def checked(
        cls, task: Task, training: Sequence[Pair], validation: Sequence[Pair] = ()
    ) -> Dataset:
        """Reads every file, so that a bad one is named now and not hours into training.

        A photo that is in both sets, under any name, is named and left out of validation.
        If the task has no levels, those of the training photos are measured.
        """
        facts, known = _read([*training, *validation], task), slice(len(task.classes))
        if not task.levels:
            task = replace(task, levels=depth.measured({p.image: facts[p].span for p in training}))
            if task.levels:
                log.info("The photos' values from %d to %d become 0 to 255.", *task.levels)
        for pairs in (training, validation):
            _review({pair: facts[pair] for pair in pairs}, task)
        pixels = np.sum([facts[pair].counts[known] for pair in training], axis=0)
        if np.count_nonzero(pixels) < 2:
            raise InputError("the labels hold fewer than two classes. Check --task or --classes.")
        if absent := [name for name, own in zip(task.classes, pixels) if not own]:
            shifted = task.coding == "indices" and not pixels[-1]
            log.warning(
                f"No training pixel has the class {', '.join(absent)}."
                + f" If {task.classes[0]!r} is the class file's title, delete it." * shifted
            )
        trained = {facts[pair].content[0]: pair.image for pair in training}
        unseen = [pair for pair in validation if facts[pair].content[0] not in trained]
        if len(unseen) < len(validation):
            twins = ((pair.image, trained.get(facts[pair].content[0])) for pair in validation)
            log.warning(
                f"{len(validation) - len(unseen)} of {len(validation)} validation images are in "
                "both training and validation, so "
                + ("they are left out of validation:" if unseen else "the scores will flatter:")
                + some(f"{a}" if a == b else f"{a} is {b}" for a, b in twins if b)
            )
        kept = unseen or list(validation)
        if kept and not any(facts[pair].counts[known].any() for pair in kept):
            raise InputError(f"every validation label is {IGNORE} (ignore). Use other images.")
        largest = max((facts[pair].size for pair in kept), key=np.prod, default=(0, 0))
        contents = {pair: own.content for pair, own in facts.items()}
        return cls(task, list(training), kept, tuple(pixels.tolist()), largest, contents)

    def balanced_weights(self) -> tuple[float, ...]:
        """One over the root of each class's frequency, scaled so that the mean pixel weighs 1."""
        shares = np.array(self.pixels) / sum(self.pixels)
        weights = np.maximum(shares, shares.max() / _MAX_WEIGHT_RATIO**2) ** -0.5
        return tuple(float(f"{weight:.4g}") for weight in weights / (weights @ shares))


def split(pairs: Sequence[Pair], fraction: float) -> tuple[list[Pair], list[Pair]]:
    """Holds out a fraction for validation. The choice depends only on the photos' names."""
    photos = sorted(
        {pair.image for pair in pairs},
        key=lambda path: (hashlib.sha256(os.fsencode(path.name)).digest(), path),
    )
    if not 0 < fraction < 1 or len(photos) < 2:
        raise InputError(
            f"can't hold out {fraction} of {len(photos)} images. Give a fraction such as 0.1, "
            "and at least two images."
        )
    held = set(photos[: min(max(1, round(fraction * len(photos))), len(photos) - 1)])
    return [p for p in pairs if p.image not in held], [p for p in pairs if p.image in held]


def contents_of(pairs: Sequence[Pair], task: Task) -> dict[Pair, Content]:
    """Reads every pair, and raises one error that names the bad ones."""
    facts = _read(pairs, task)
    _review(facts, task)
    return {pair: own.content for pair, own in facts.items()}


def _review(facts: dict[Pair, _Facts], task: Task) -> None:
    task.kind.check({pair.labels: own.counts for pair, own in facts.items()})
    doubts = [depth.doubt(pair.image, own.span, task.levels) for pair, own in facts.items()]
    if doubts := list(filter(None, doubts)):
        log.warning(f"{len(doubts)} photos may need other --levels:{some(doubts)}")


def _read(pairs: Sequence[Pair], task: Task) -> dict[Pair, _Facts]:
    def read(pair: Pair) -> _Facts | InputError:
        try:
            photo = images.read_photo(pair.image)
            truth = task.kind.read(pair.labels, photo)
        except InputError as error:
            return error
        span = depth.span(photo.colours)
        pixels = photo.colours.astype(np.int32) if span else images.rgb(photo.colours)
        seen, drawn = (hashlib.sha256(each.tobytes()).hexdigest()[:16] for each in (pixels, truth))
        return _Facts((seen, drawn), count(truth), truth.shape, span)

    unique = list(dict.fromkeys(pairs))
    results = thread_map(
        read, unique, max_workers=hardware.cores(), desc="checking", leave=False, disable=None
    )
    errors = [str(result) for result in results if isinstance(result, InputError)]
    if errors:
        raise InputError(f"{len(errors)} of {len(unique)} pairs can't be used:{some(errors)}")
    return {pair: facts for pair, facts in zip(unique, results) if isinstance(facts, _Facts)}
