"""Turns one photo's boxes into a label file.

The file records what it was made from and what it held. So a later run can tell, with no other
state, whether it is up to date and whether someone has retouched it.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, PngImagePlugin

from densegcrf import atomic
from densegcrf.cutouts.hints import Box, Hints
from densegcrf.cutouts.methods import NOTHING, Method
from densegcrf.data import images
from densegcrf.errors import InputError
from densegcrf.tasks import IGNORE

if TYPE_CHECKING:
    from densegcrf.cutouts.annotations import Annotation
    from densegcrf.cutouts.grid import Photo

_RECORD = "densegcrf cutout"  # The key of the PNG's text.


@dataclass
class Outcome:
    """`state` is "made", "current", "kept" or "failed"."""

    state: str
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Job:
    """A photo, its boxes with their labels, and the files to write."""

    photo: Path
    boxes: list[tuple[Annotation, int]]
    method: Method
    labels: Path
    overlay: Path | None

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
            labels, record = self._cut(images.read_image(self.photo))
            if len(record["errors"]) == len(self.boxes):
                return self._outcome("failed", record)
            if self.overlay is None:
                (self.labels.parents[1] / "overlays" / self.labels.name).unlink(missing_ok=True)
            _write(self.labels, labels, {**record, "source": source})
            outcome = self._outcome("made", record)
        if self.overlay and (outcome.state != "current" or not self.overlay.exists()):
            image, labels = (
                images.read_image(self.photo),
                np.asarray(images.read_stored(self.labels)),
            )
            if labels.shape == image.shape[:2]:
                images.write_image(self.overlay, images.overlay(image, labels))
        return outcome

    def _digest(self) -> str:
        boxes = [(row.corners, row.size, label) for row, label in self.boxes]
        try:
            return hashlib.sha256(
                repr((boxes, self.method)).encode() + self.photo.read_bytes()
            ).hexdigest()
        except OSError as error:
            raise InputError(f"can't read {self.photo}: {error.strerror}.") from None

    def _outcome(self, state: str, record: dict[str, Any]) -> Outcome:
        errors, notes = (
            [f"{self.boxes[index][0].where}: {message}" for index, message in record[kind]]
            for kind in ("errors", "notes")
        )
        return Outcome(state, errors, notes)

    def _cut(self, image: Photo) -> tuple[Photo, dict[str, Any]]:
        """The labels, and messages with the index of the box that each is about."""
        shape = height, width = image.shape[:2]
        boxes, errors, notes = [], [], []
        for index, (row, label) in enumerate(self.boxes):
            try:
                if row.size and row.size != (width, height):
                    raise InputError(
                        f"it is for a photo of {row.size[0]:g}x{row.size[1]:g}, but "
                        f"{self.photo.name} is {width}x{height} when upright. Annotate it again."
                    )
                if row.corners is not None:
                    boxes.append((Box.within(row.corners, shape), label, index))
            except InputError as error:
                errors.append((index, str(error)))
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


def _pixels(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()


def _write(path: Path, labels: Photo, record: dict[str, Any]) -> None:
    image, text = images.with_palette(labels), PngImagePlugin.PngInfo()
    text.add_text(_RECORD, json.dumps({**record, "pixels": _pixels(image)}))
    with atomic.replacing(path) as partial:
        image.save(partial, "PNG", pnginfo=text, bits=8)


def _read_record(path: Path) -> dict[str, Any]:
    try:
        with Image.open(path) as image:
            return dict(json.loads(image.info[_RECORD]))
    except (OSError, KeyError, ValueError):
        return {}


def _untouched(path: Path, record: dict[str, Any]) -> bool:
    return record.get("pixels") == _pixels(images.read_stored(path))
