"""What a run was asked to do, as it is stored in settings.json."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from densegcrf.data.samples import Samples
from densegcrf.errors import InputError
from densegcrf.recipes import FORMAT_1, Conventions, Recipe
from densegcrf.tasks import Task

FORMAT = 3
TRAINING_LIST = "train.txt"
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
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig"), object_hook=_with_tuples)
            version = stored.pop("format")
            if version == 1:
                stored = _from_format_1(stored)
            elif version not in (2, FORMAT):
                raise ValueError(f"its format is {version!r}, and this densegcrf's is {FORMAT}")
            names = (field.name for field in dataclasses.fields(Conventions))
            conventions = {name: stored.pop(name) for name in names}
            task = Task(**{**({} if version == FORMAT else _OLD_READING), **stored.pop("task")})
            recipe = Recipe(**stored.pop("recipe"))
            return cls(task, recipe, conventions=Conventions(**conventions), **stored)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(
                f"can't read {path} ({type(error).__name__}: {error}). Restore the file, or "
                "upgrade densegcrf if a newer one wrote it."
            ) from None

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

    def samples(self, phase: int, source: str = TRAINING_LIST) -> Samples:
        return Samples(
            source=source,
            class_count=len(self.task.classes),
            crop=self.recipe.crop,
            scales=self.recipe.scales,
            mean=self.conventions.mean,
            std=self.conventions.std,
            seed=self.recipe.seed,
            phase=phase,
            bgr=self.conventions.bgr,
            **Samples.reading(self.task),
        )

    def _choices(self) -> dict[str, Any]:
        values = json.loads(json.dumps(dataclasses.asdict(self)))
        del values["conventions"], values["source_digest"], values["saturation"]
        return {**values.pop("task"), **values.pop("recipe"), **values}


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Its prototxts name the user's own list, and its recipe had fewer choices."""
    fixed = {
        "resolutions": (1.0,),
        "crf": "dense",
        "joint": False,
        "clip": 5.0,
        "pairwise_rates": (1.0, 1.0),
    }
    del stored["source"]
    return {**dataclasses.asdict(FORMAT_1), **stored, "recipe": {**fixed, **stored["recipe"]}}


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
