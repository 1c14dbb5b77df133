"""What is being labelled."""

from __future__ import annotations

from dataclasses import dataclass

from densegcrf.errors import InputError

IGNORE = 255  # The label of pixels that count in neither the loss nor the score.


@dataclass(frozen=True)
class Task:
    """The classes, and the unary stream's classifier.

    Attributes:
        classes: The names of labels 0, 1, ...
        head: The classifier's layer name.
        head_rates: The dilation of each of the classifier's 3x3 convolutions, which are summed.
    """

    classes: tuple[str, ...]
    head: str = "fc1"
    head_rates: tuple[int, ...] = (6,)

    def __post_init__(self) -> None:
        _check_class_count(len(self.classes))

    @classmethod
    def numbered(cls, count: int) -> Task:
        """A task whose classes are called "0", "1", ..."""
        _check_class_count(count)
        return cls(tuple(map(str, range(count))))


def _check_class_count(count: int) -> None:
    if not 2 <= count <= IGNORE:
        raise InputError(f"a task has 2 to {IGNORE} classes, background included, not {count}.")


TASKS = {
    "parts": Task(
        ("background", "head", "torso", "upper arm", "lower arm", "upper leg", "lower leg")
    ),
    "voc": Task(
        (
            *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car"),
            *("cat", "chair", "cow", "diningtable", "dog", "horse", "motorbike", "person"),
            *("pottedplant", "sheep", "sofa", "train", "tvmonitor"),
        ),
        head="fc1_voc12",
        head_rates=(6, 12, 18, 24),
    ),
}
