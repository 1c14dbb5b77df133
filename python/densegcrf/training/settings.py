"""What a run was asked to do, as it is stored in settings.json."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from densegcrf.data.lists import read_list
from densegcrf.data.samples import Samples
from densegcrf.errors import InputError
from densegcrf.recipes import BACKBONES, Recipe
from densegcrf.tasks import Task

FORMAT = 1


@dataclass(frozen=True)
class Settings:
    """Attributes:
    source: The training list's absolute path.
    source_digest: Of the paths in that list, so that a run never resumes on other images.
    mean: With `std`, how RGB values from 0 to 255 are normalised for the net.
    """

    task: Task
    recipe: Recipe
    source: str
    source_digest: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def new(cls, task: Task, recipe: Recipe, source: Path) -> Settings:
        backbone = BACKBONES[recipe.backbone]
        weights = recipe.weights or backbone.weights or "random"
        if weights != "random" and Path(weights).is_file():
            weights = str(Path(weights).resolve())
        source = source.parent.resolve() / source.name
        paths = b"\0".join(os.fsencode(path) for pair in read_list(source) for path in pair)
        return cls(
            task,
            dataclasses.replace(recipe, weights=weights),
            str(source),
            hashlib.sha256(paths).hexdigest()[:16],
            backbone.mean,
            backbone.std,
        )

    @classmethod
    def read(cls, path: Path) -> Settings:
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig"), object_hook=_with_tuples)
            version = stored.pop("format")
            if version != FORMAT:
                raise ValueError(f"its format is {version!r}, and this densegcrf reads {FORMAT}")
            task, recipe = Task(**stored.pop("task")), Recipe(**stored.pop("recipe"))
            return cls(task, recipe, **stored)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(
                f"can't read {path} ({type(error).__name__}: {error}). Restore the file, or "
                "upgrade densegcrf if a newer one wrote it."
            ) from None

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **dataclasses.asdict(self)}, indent=2) + "\n"

    def differences(self, other: Settings) -> list[str]:
        """One phrase for each value that `other` changes."""
        mine, theirs = self._flat(), other._flat()
        return [
            f"{name} was {value}, and is now {theirs[name]}"
            for name, value in mine.items()
            if value != theirs[name]
        ]

    def samples(self, phase: int) -> Samples:
        recipe = self.recipe
        return Samples(
            source=self.source,
            class_count=len(self.task.classes),
            crop=recipe.crop,
            scales=recipe.scales,
            mean=self.mean,
            std=self.std,
            seed=recipe.seed,
            phase=phase,
        )

    def _flat(self) -> dict[str, Any]:
        values = json.loads(self.to_json())
        return {**values.pop("task"), **values.pop("recipe"), **values}


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
    }
