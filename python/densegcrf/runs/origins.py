"""Where a run's first weights come from: a backbone, or a model that was trained before."""

from __future__ import annotations

import hashlib
import re
from dataclasses import replace
from pathlib import Path

from densegcrf.errors import InputError
from densegcrf.recipes import BACKBONES, Recipe
from densegcrf.runs.run import Run
from densegcrf.runs.settings import Settings
from densegcrf.tasks import Task


def unary_file(phase1: Path, task: Task, recipe: Recipe) -> Path:
    """The weights that stand in for phase 1."""
    if not phase1.is_dir():
        return phase1
    source = Run(phase1)
    theirs = source.settings()
    for name, old, new in (
        ("classes", theirs.task.classes, task.classes),
        ("backbone", theirs.recipe.backbone, recipe.backbone),
        ("resolutions", theirs.recipe.resolutions, recipe.resolutions),
    ):
        if old != new:
            raise InputError(
                f"{phase1} has the {name} {old}, not {new}. Use the same, or fine-tune with --init."
            )
    return source.exported_weights if source.exported_weights.exists() else source.start(2)


def with_weights_named(recipe: Recipe, phase1: Path | None, unary: Path | None) -> Recipe:
    """`weights` becomes "random", a name on Hugging Face, or a file's absolute path."""
    source = recipe.weights or BACKBONES[recipe.backbone].weights or "random"
    if phase1 and not recipe.weights:
        source = str(Run(phase1).settings().recipe.weights) if phase1.is_dir() else ""
        on_hub = "/" in source and not Path(source).is_absolute()
        if not (on_hub or source == "random" or Path("/", source).is_file()):
            source = str(unary)  # An export, or a run that has moved, can't name its own start.
    path = Path(source)
    if source != "random" and path.is_dir():
        ours = Run(path).settings_file.exists() or not (path / "model.safetensors").exists()
        path = Run(path).final_weights() if ours else path / "model.safetensors"
    return replace(recipe, weights=str(path.resolve()) if _is_file(str(path)) else source)


def digest(path: Path | str | None) -> str:
    """Of a file's bytes, or "" for anything else."""
    if not _is_file(str(path or "")):
        return ""
    return hashlib.sha256(Path(str(path)).read_bytes()).hexdigest()[:16]


def is_trained(weights: str) -> bool:
    """Whether this file is named as a run's or an export's weights are."""
    return bool(re.fullmatch(r"(initial|weights|phase[12]\w*)\.caffemodel", Path(weights).name))


def run_of(weights: Path | str | None) -> Run | None:
    """The run or export that holds this .caffemodel."""
    folders = list(Path(str(weights)).parents)[:2] if is_trained(str(weights)) else []
    return next((run for run in map(Run, folders) if run.settings_file.is_file()), None)


def kept_labels(old: Settings | None, classes: tuple[str, ...]) -> dict[int, int] | None:
    """The label that each class had in the old run. None says to go by position."""
    if old is None:
        return None
    before = old.task.classes
    unnamed = any(all(map(str.isdecimal, names)) for names in (before, classes))
    if unnamed and len(before) == len(classes) and set(before) != set(classes):
        return None
    return {label: before.index(name) for label, name in enumerate(classes) if name in before}


def _is_file(source: str) -> bool:
    return source != "random" and Path(source).is_file()
