"""What a run was asked to do, as it is stored in settings.json."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from densegcrf.data import text
from densegcrf.recipes import FORMAT_1, Conventions, Recipe
from densegcrf.tasks import Task

FORMAT = 3
# How formats 1 and 2 read files.
_OLD_READING: dict[str, Any] = {
    "levels": (0, 65535),
    "drawn_on": "upright",
    "transparent": "hidden",
}


@dataclass(frozen=True)
class Settings:
    """Attributes:
    source_digest: Of the training files' paths, in formats 1 and 2 only.
    phase1_digest: Of the weights that took the place of phase 1, if any did.
    conventions: These follow from the weights.
    weights_digest: Of the recipe's weights, if they are a file.
    saturation: The dense CRF's `saturation_pixels`, which formats 1 and 2 didn't set.
    """

    task: Task
    recipe: Recipe
    source_digest: str = ""
    phase1_digest: str = ""
    conventions: Conventions = dataclasses.field(default_factory=Conventions)
    weights_digest: str = ""
    saturation: int = 0

    @classmethod
    def read(cls, path: Path) -> Settings:
        remedy = "Restore the file, or upgrade densegcrf if a newer one wrote it."
        return text.read_json(path, cls, remedy, _upgraded)

    def to_json(self) -> str:
        values = dataclasses.asdict(self)
        conventions = values.pop("conventions")
        return json.dumps({"format": FORMAT, **values, **conventions}, indent=2) + "\n"

    @property
    def phases(self) -> tuple[int, ...]:
        """Those that this run trains itself."""
        return (2,) if self.phase1_digest else (1, 2)

    def differences(self, other: Settings) -> list[str]:
        """One phrase for each choice that `other` changes."""
        mine, theirs = self._choices(), other._choices()
        if self.phase1_digest and mine["weights"] == theirs["weights"]:
            del mine["weights_digest"]  # The run itself gave that name, and has read the file.
        else:  # A file goes by its content, not its place.
            del mine["weights" if self.weights_digest else "weights_digest"]
        for name in _OLD_READING:  # An old run's own prototxts go on reading as they did.
            if not theirs[name] and self.source_digest:
                del mine[name]
        phrases = {
            "weights_digest": "the weights of --weights or --init are others",
            "phase1_digest": "the weights of --phase1 are others",
        }
        return [
            phrases.get(name, f"{name} was {value}, and is now {theirs[name]}")
            for name, value in mine.items()
            if value != theirs[name]
        ]

    def has_the_crf_of(self, other: Settings) -> bool:
        names = ("crf", "pairwise_cut", "dimension", "neighbors", "lam")
        sizes = {(len(each.task.classes), each.saturation) for each in (self, other)}
        mine, theirs = self._choices(), other._choices()
        return len(sizes) == 1 and all(mine[name] == theirs[name] for name in names)

    def _choices(self) -> dict[str, Any]:
        values = json.loads(json.dumps(dataclasses.asdict(self)))
        del values["conventions"], values["source_digest"], values["saturation"]
        return {**values.pop("task"), **values.pop("recipe"), **values}


def _upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """Any format's fields, as today's `Settings` has them."""
    version = stored["format"]
    if version not in (1, 2, FORMAT):
        raise ValueError(f"its format is {version!r}, and this densegcrf's is {FORMAT}")
    if version == 1:  # Its recipe had fewer choices.
        fixed = {"resolutions": [1], "crf": "dense", "joint": False, "clip": 5}
        recipe = {**fixed, "pairwise_rates": [1, 1], **stored["recipe"]}
        stored = {**dataclasses.asdict(FORMAT_1), **stored, "recipe": recipe}
    if version < 3:
        stored["task"] = {**_OLD_READING, **stored["task"]}
    names = (field.name for field in dataclasses.fields(Conventions))
    return {**stored, "conventions": {name: stored[name] for name in names}}
