"""The options that make up a recipe, for the commands that generate or train runs."""

from __future__ import annotations

import dataclasses
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Container, Sequence

from msgspec import inspect

from densegcrf.cli import options
from densegcrf.errors import InputError
from densegcrf.recipes import PAPER, PRESETS, SMALL, TYPES, Recipe
from densegcrf.runs import origins
from densegcrf.runs.run import Run
from densegcrf.tasks import Task

if TYPE_CHECKING:
    from densegcrf.data.dataset import Dataset


def add(parser: ArgumentParser, without: Container[str] = ()) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to fill")
    options.add_task(parser)
    group = parser.add_argument_group("recipe", "In brackets are the defaults: paper; small.")
    group.add_argument(
        "--recipe",
        choices=("paper", "small"),
        help="the paper's, which needs a GPU, or one for a CPU (default: paper with --task, and "
        "small with --classes)",
    )
    start = group.add_mutually_exclusive_group()
    start.add_argument(
        "--init",
        type=Path,
        metavar="RUN",
        help="fine-tune a run or an export, which then gives the task and the defaults too",
    )
    start.add_argument(
        "--phase1",
        type=Path,
        metavar="PATH",
        help="skip phase 1: take the unary stream of a DeepLab .caffemodel, or of a run or an "
        "export, which then gives the task and the defaults too",
    )
    options.add_trust(parser)

    add_fields(group, [name for name in TYPES if name not in without], (PAPER, SMALL))


def add_fields(group: Any, names: Container[str], presets: Sequence[Recipe]) -> None:
    """A flag for each of these fields of a recipe, whose help shows its value in each preset."""
    for field in (field for field in dataclasses.fields(Recipe) if field.name in names):
        summary, kind = field.metadata["help"], inspect.type_info(TYPES[field.name])
        values = [getattr(recipe, field.name) for recipe in presets]
        first = values[0]
        details: dict[str, Any] = {"dest": field.name, "default": None}
        if isinstance(first, bool):
            details["action"] = "store_true"
        elif isinstance(first, tuple):
            paired = isinstance(kind, inspect.TupleType)
            details.update(nargs=2 if paired else "+", type=type((*first, "")[0]), metavar="N")
        else:
            details.update(
                type=str if first is None else type(first), choices=getattr(kind, "values", None)
            )
        if first not in (None, ()) and "action" not in details:
            shown = (" ".join(map(str, v if isinstance(v, tuple) else [v])) for v in values)
            summary += f" [{'; '.join(dict.fromkeys(shown))}]"
        flag = "lambda" if field.name == "lam" else field.name.replace("_", "-")
        group.add_argument(f"--{flag}", help=summary, **details)


def given(arguments: Namespace) -> dict[str, Any]:
    """The fields of a recipe whose flags were given."""
    values = {name: getattr(arguments, name, None) for name in TYPES}
    return {k: tuple(v) if isinstance(v, list) else v for k, v in values.items() if v is not None}


def task_and_recipe(arguments: Namespace) -> tuple[Task, Recipe]:
    """Balanced class weights are left out, since they need the data."""
    if arguments.init and arguments.weights:
        raise InputError("--init gives the first weights. Leave out --weights.")
    if arguments.init or (arguments.phase1 and arguments.phase1.is_dir()):
        task, recipe = _inherited(arguments)
    else:
        task, recipe = options.task_from(arguments), PRESETS.get(arguments.task, SMALL)
    if arguments.recipe:
        recipe = SMALL if arguments.recipe == "small" else PRESETS.get(arguments.task, PAPER)
    changes = {**given(arguments), **({"weights": str(arguments.init)} if arguments.init else {})}
    weights = changes.pop("class_weights", ("balanced",))
    if weights != ("balanced",):
        try:
            changes["class_weights"] = tuple(map(float, weights))
        except ValueError:
            raise InputError(
                "--class-weights takes 'balanced', or a number for each class."
            ) from None
    return task, dataclasses.replace(recipe, **changes)


def _inherited(arguments: Namespace) -> tuple[Task, Recipe]:
    settings = Run(arguments.init or arguments.phase1).settings()
    task, recipe = settings.task, settings.recipe
    # New files are judged afresh, but a range that the net has learned holds for them too.
    levels = () if task.levels == (0, 65535) else task.levels
    named = options.task_from(arguments) if arguments.task or arguments.classes else task
    head = {"head": task.head, "head_rates": task.head_rates}
    task = dataclasses.replace(named, **head, levels=levels, drawn_on="", transparent="")  # type: ignore[arg-type]
    if not arguments.init:
        return task, dataclasses.replace(recipe, crf="dense", joint=False, weights=None)
    if not origins.is_trained(str(recipe.weights)):
        # At the rates that it started with, a trained net first loses what it has learned.
        recipe = dataclasses.replace(recipe, rates=(recipe.rates[0] / 5, recipe.rates[1] / 5))
    if task.classes != settings.task.classes:
        return task, dataclasses.replace(recipe, class_weights=())
    return task, recipe


def data_and_recipe(arguments: Namespace) -> tuple[Dataset, Recipe]:
    task, recipe = task_and_recipe(arguments)
    run = Run(arguments.out)
    if run.settings_file.exists() and run.settings().source_digest:
        old = run.settings().task  # Formats 1 and 2 never asked how to read a file.
        task = dataclasses.replace(
            task, levels=old.levels, drawn_on=old.drawn_on, transparent=old.transparent
        )
    data = options.dataset_from(arguments, task)
    if arguments.class_weights == ["balanced"]:
        recipe = dataclasses.replace(recipe, class_weights=data.balanced_weights())
    return data, recipe
