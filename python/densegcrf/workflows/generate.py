"""Writes what a run needs before its first iteration: settings, nets and first weights."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from densegcrf import atomic, ownership
from densegcrf.data.dataset import Dataset
from densegcrf.data.lists import list_text
from densegcrf.errors import InputError
from densegcrf.recipes import Recipe
from densegcrf.runs import contents, origins
from densegcrf.runs.engine import Start
from densegcrf.runs.run import Run
from densegcrf.runs.settings import Settings
from densegcrf.runtime.devices import CPU, Device
from densegcrf.tasks import Task
from densegcrf.workflows.engines import engine_on


def generate(
    data: Dataset,
    recipe: Recipe,
    folder: Path,
    phase1: Path | None = None,
    device: Device | None = None,
    trust: bool = False,
) -> Run:
    """Writes a run folder that is ready for `train`, or for the stock `caffe train`.

    A run that is already there is left alone, so that edits to its prototxts are kept. Whatever
    can be refused is refused before any file is written, so that the corrected command can use
    the same folder.

    Args:
        phase1: A run folder or a .caffemodel, whose unary stream takes the place of phase 1.
        device: Where it is about to be trained, which it must then fit.
        trust: The model that it starts from may bring layers that run code.
    """
    if len(recipe.class_weights) not in (0, len(data.task.classes)):
        raise InputError(f"give {len(data.task.classes)} class weights, one for each class.")
    run, unary = Run(folder), phase1 and origins.unary_file(phase1, data.task, recipe)
    if phase1 and not recipe.weights and run.settings_file.exists():
        recipe = replace(recipe, weights=run.settings().recipe.weights)
    else:
        recipe = origins.with_weights_named(recipe, phase1, unary)
    settings, engine = (
        Settings(data.task, recipe, "", origins.digest(unary)),
        engine_on(device or CPU),
    )
    digest = origins.digest(recipe.weights)
    settings = replace(settings, weights_digest=digest, saturation=recipe.saturation)
    with run.locked():
        run.check_fits(settings)
        if run.initial_weights.exists():
            pairs = contents.in_trained_order(run, data)
            engine.check(run, bool(device))
            if run.training_list.exists():  # The files may have moved.
                atomic.write_text(run.training_list, list_text(pairs))
        else:
            origin = origins.run_of(unary or recipe.weights)
            start = Start(unary, origin.settings() if origin else None, trust)
            settings, texts, save = engine.draft(run, settings, data, start, bool(device))
            texts[run.training_list] = list_text(data.training)
            for path, text in {run.settings_file: settings.to_json(), **texts}.items():
                atomic.write_text(path, text)
            contents.record(run, data, contents.seen_by(origin, data.contents) if origin else ())
            save(run.initial_weights)
        run.caffe_output.mkdir(exist_ok=True)
    return run


def generate_prototxts(task: Task, recipe: Recipe, folder: Path) -> list[Path]:
    """Writes only the nets and solvers, which read a list called train.txt. Returns their paths."""
    recipe = origins.with_weights_named(recipe, None, None) if recipe.weights else recipe
    run, settings = Run(folder), Settings(task, recipe, saturation=recipe.saturation)
    texts = engine_on(CPU).draft(run, settings, None, Start(), False).texts
    ownership.write_new(texts)
    run.caffe_output.mkdir(exist_ok=True)
    return list(texts)
