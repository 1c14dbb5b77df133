"""Turns one photo's boxes into a label file.

The file records what it was made from and what it held. So a later run can tell, with no other
state, whether it is up to date and whether someone has retouched it.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from densegcrf.cutouts.annotations import Annotation
from densegcrf.cutouts.grid import Photo
from densegcrf.cutouts.hints import Box, Hints
from densegcrf.cutouts.methods import NOTHING, Cutter
from densegcrf.data import decoding, images
from densegcrf.errors import InputError
from densegcrf.tasks import IGNORE


@dataclass
class Outcome:
    """`state` is "made", "current", "kept" or "failed"."""

    state: str
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class BoxedPhoto:
    """A photo, its boxes with their labels, and the files to write."""

    photo: Path
    boxes: list[tuple[Annotation, int]]
    method: Cutter
    labels: Path
    overlay: Path | None
    drawn_on: str = ""

    def run(self) -> Outcome:
        try:
            return self._run()
        except InputError as error:
            return Outcome("failed", [str(error)])

    def _run(self) -> Outcome:
        source = self._digest()
        record = _read_record(self.labels)
        if record.get("source") == source:
            outcome = self._outcome("current", record)
        elif self.labels.exists() and not _untouched(self.labels, record):
            note = "it was edited, so it is kept as it is. Delete it to have it made again."
            outcome = Outcome("kept", notes=[f"{self.labels}: {note}"])
        else:
            photo = images.read_photo(self.photo)
            boxes, errors = self._boxes(photo)
            if errors:  # With an object's place unknown, none of the photo is surely background.
                self.labels.unlink(missing_ok=True)
                return Outcome("failed", errors, [f"{self.photo} is left out, for its bad rows."])
            labels, record = self._cut(images.rgb(photo.colours), boxes)
            if self.overlay is None:
                (self.labels.parents[1] / "overlays" / self.labels.name).unlink(missing_ok=True)
            text = json.dumps({**record, "source": source, "pixels": _pixels(labels)})
            images.write_labels(self.labels, labels, **{images.CUTOUT: text})
            outcome = self._outcome("made", record)
        if self.overlay and (outcome.state != "current" or not self.overlay.exists()):
            image, labels = images.read_image(self.photo), decoding.decode(self.labels).values
            if labels.shape == image.shape[:2]:
                images.write_image(self.overlay, images.overlay(image, labels))
        return outcome

    def _digest(self) -> str:
        boxes = [(row.corners, row.size, row.error, label) for row, label in self.boxes]
        try:
            return hashlib.sha256(
                repr((boxes, self.method, self.drawn_on)).encode() + self.photo.read_bytes()
            ).hexdigest()
        except OSError as error:
            raise InputError(f"can't read {self.photo}: {error.strerror}.") from None

    def _outcome(self, state: str, record: dict[str, Any]) -> Outcome:
        errors, notes = (
            [f"{self.boxes[index][0].where}: {message}" for index, message in record[kind]]
            for kind in ("errors", "notes")
        )
        return Outcome(state, errors, notes)

    def _boxes(self, photo: decoding.Decoded) -> tuple[list[tuple[Box, int, int]], list[str]]:
        """Each box on the upright photo, with its label and index, and the others' messages."""
        boxes, errors = [], []
        for index, (row, label) in enumerate(self.boxes):
            try:
                if row.error:
                    raise InputError(row.error)
                if row.corners is not None:
                    boxes.append((self._placed(photo, row.corners, row.size), label, index))
            except InputError as error:
                errors.append(f"{row.where}: {error}")
        return boxes, errors

    def _placed(
        self, photo: decoding.Decoded, corners: Sequence[float], size: Sequence[float] | None
    ) -> Box:
        turn = images.turn_for(photo, "the box", size and size[::-1], self.drawn_on)
        height, width = photo.values.shape[:2][:: -1 if turn > 4 else 1]
        if size and size != (width, height):
            raise InputError(
                f"it is for a photo of {size[0]:g}x{size[1]:g}, but {self.photo.name} is "
                f"{width}x{height}. Annotate it again."
            )
        inside = np.zeros((height, width), bool)
        inside[Box.within(corners, inside.shape).slices] = True
        return Box.around(decoding.turned(inside, turn))

    def _cut(self, image: Photo, boxes: list[tuple[Box, int, int]]) -> tuple[Photo, dict[str, Any]]:
        """The labels, and messages with the index of the box that each is about."""
        shape, errors, notes = image.shape[:2], [], []
        labels = np.zeros(shape, np.uint8)
        # Where two objects overlap, the smaller is usually in front.
        for box, label, index in sorted(boxes, key=lambda item: (-item[0].area, item)):
            if label != IGNORE:
                try:
                    hints = Hints.checked(shape, box, None, None)
                    mask, _, doubts = self.method.run(image, hints, boxed=True)
                except InputError as error:
                    errors.append((index, str(error)))
                else:
                    if NOTHING not in doubts:
                        labels[mask] = label
                        notes += [(index, "the box is the whole photo. Check its mask.")] * len(
                            doubts
                        )
                        continue
                    notes.append((index, "nothing stands out, so training will ignore the box."))
            # Left as background, the object would teach the net to miss its like.
            inside = labels[box.slices]
            inside[inside == 0] = IGNORE
        return labels, {"errors": errors, "notes": notes}


def _pixels(labels: Photo) -> str:
    return hashlib.sha256(labels.tobytes()).hexdigest()


def _read_record(path: Path) -> dict[str, Any]:
    try:
        with decoding.opened(path) as image:
            return dict(json.loads(image.info[images.CUTOUT]))
    except InputError:
        return {}


def _untouched(path: Path, record: dict[str, Any]) -> bool:
    return record.get("pixels") == _pixels(decoding.decode(path).values)
