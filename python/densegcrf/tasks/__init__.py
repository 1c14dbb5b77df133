"""What is being labelled."""

from __future__ import annotations

import functools
import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Tuple

from densegcrf.errors import InputError

if TYPE_CHECKING:
    from densegcrf.tasks.kind import Kind

IGNORE = 255  # The label of pixels that count in neither the loss nor the score.
OTHER = -1  # In `Task.codes`, every value that isn't listed.
# The kind of task for each coding, as a module here and its class. They need NumPy, and the
# command line starts without it.
CODINGS = {**dict.fromkeys(("indices", "ids", "colours"), "Classes"), "mask": "Saliency"}
DRAWN_ON = ("upright", "stored")
TRANSPARENT = ("background", "ignore", "hidden")


@dataclass(frozen=True)
class Task:
    """The classes, how label files hold them, and the unary stream's classifier.

    Attributes:
        classes: The names of labels 0, 1, ...
        head: The classifier's layer name.
        head_rates: The dilation of each of the classifier's 3x3 convolutions, which are summed.
        coding: A label file holds the labels' "indices", raw "ids", "colours", or a "mask" that
            is bright on the object.
        codes: For ids and colours, pairs of a file's value (a colour is 0xRRGGBB) and its label.
        levels: The stored values that become 0 and 255, in photos of more than 8 bits.
        drawn_on: Whether labels fit the "upright" photo or its "stored" pixels, where it has an
            EXIF orientation and their sizes don't tell. With neither, such a pair is refused.
        transparent: Whether a label file's clear pixels are "background", are to "ignore", or
            count by their "hidden" value. With none, a file is refused where that matters.
    """

    classes: Tuple[str, ...]
    head: str = "fc1"
    head_rates: Tuple[int, ...] = (6,)
    coding: str = "indices"
    codes: Tuple[Tuple[int, int], ...] = ()
    levels: Tuple[int, ...] = ()
    drawn_on: str = ""
    transparent: str = ""

    def __post_init__(self) -> None:
        _check_class_count(len(self.classes))
        choices = {"coding": CODINGS, "drawn_on": DRAWN_ON, "transparent": TRANSPARENT}
        for name, known in choices.items():
            if (value := getattr(self, name)) not in (*known, getattr(Task, name)):
                raise InputError(f"{name} must be {' or '.join(known)}, not {value}.")
        if self.levels and (len(self.levels) != 2 or self.levels[0] >= self.levels[1]):
            raise InputError(f"levels are a low value and then a higher one, not {self.levels}.")

    @functools.cached_property
    def kind(self) -> Kind:
        """Reads, scores and writes this task's labels."""
        name = CODINGS[self.coding]
        kind: type[Kind] = getattr(importlib.import_module(f"{__name__}.{name.lower()}"), name)
        return kind(self)

    @classmethod
    def numbered(cls, count: int) -> Task:
        """A task whose classes are called "0", "1", ..."""
        _check_class_count(count)
        return cls(tuple(map(str, range(count))))


def _check_class_count(count: int) -> None:
    if not 2 <= count <= IGNORE:
        raise InputError(f"a task has 2 to {IGNORE} classes, background included, not {count}.")


TASKS = {
    "voc": Task(
        (
            *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car"),
            *("cat", "chair", "cow", "diningtable", "dog", "horse", "motorbike", "person"),
            *("pottedplant", "sheep", "sofa", "train", "tvmonitor"),
        ),
        head="fc1_voc12",
        head_rates=(6, 12, 18, 24),
    ),
    "parts": Task(
        ("background", "head", "torso", "upper arm", "lower arm", "upper leg", "lower leg")
    ),
    "saliency": Task(("background", "salient"), coding="mask"),
}
