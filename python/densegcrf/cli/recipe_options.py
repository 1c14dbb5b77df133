"""The options that make up a recipe, for the commands that generate or train runs."""

from __future__ import annotations

import dataclasses
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Container

from densegcrf.cli import options
from densegcrf.errors import InputError
from densegcrf.recipes import (
    BACKBONES,
    CRFS,
    NEIGHBORS,
    PAIRWISE_CUTS,
    PAPER,
    PRESETS,
    SMALL,
    Recipe,
)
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

    def option(flag: str, summary: str, **details: Any) -> None:
        name = details.get("dest", flag[2:].replace("-", "_"))
        values = (getattr(recipe, name) for recipe in (PAPER, SMALL))
        shown = [" ".join(map(str, v if isinstance(v, tuple) else [v])) for v in values]
        if getattr(SMALL, name) not in (None, ()) and "action" not in details:
            summary += f" [{'; '.join(dict.fromkeys(shown))}]"
        if name not in without:
            group.add_argument(flag, default=None, help=summary, **details)

    phases = {"nargs": 2, "metavar": ("PHASE1", "PHASE2")}
    option("--backbone", "the ResNet of both streams", choices=BACKBONES)
    option(
        "--weights",
        "a timm model's name on Hugging Face, a .safetensors or .caffemodel file, or 'random' "
        "[timm's tv_in1k weights of the backbone]",
    )
    option("--resolutions", "of the unary stream", type=float, nargs="+", metavar="SCALE")
    option("--crf", "with none, phase 2 goes on training the unary stream", choices=CRFS)
    option("--pairwise-cut", "the pairwise stream's last block", choices=PAIRWISE_CUTS)
    option(
        "--dimension", "an embedding's length; 16 in the paper's saliency", type=int, metavar="D"
    )
    option("--neighbors", "in the sparse and Potts CRFs", type=int, choices=NEIGHBORS)
    option("--lambda", "the CRF's lambda", type=float, dest="lam", metavar="LAMBDA")
    option("--joint", "train both streams in both phases", action="store_true")
    option("--crop", "the side of a training crop, 8k + 1 pixels", type=int)
    option("--batch", "images per iteration", type=int)
    option("--iterations", "of each phase", type=int, **phases)
    option("--rates", "each phase's first learning rate", type=float, **phases)
    option(
        "--pairwise-rates",
        "multiples of that rate, for the dense CRF's stream",
        type=float,
        nargs=2,
        metavar=("BACKBONE", "EMBEDDINGS"),
    )
    option(
        "--clip", "the largest norm of a gradient, or 0 for no limit", type=float, metavar="NORM"
    )
    option("--scales", "for augmentation", type=float, nargs="+", metavar="SCALE")
    option("--class-weights", "'balanced', or a number for each class", nargs="+", metavar="W")
    option("--seed", "decides the first weights and every sample", type=int)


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
    changes: dict[str, Any] = {"weights": str(arguments.init)} if arguments.init else {}
    for field in dataclasses.fields(Recipe):
        value = getattr(arguments, field.name, None)
        if value is not None:
            changes[field.name] = tuple(value) if isinstance(value, list) else value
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
    from densegcrf.runs.run import Run

    settings = Run(arguments.init or arguments.phase1).settings()
    task, recipe = settings.task, settings.recipe
    # New files are judged afresh, but a range that the net has learned holds for them too.
    levels = () if task.levels == (0, 65535) else task.levels
    named = options.task_from(arguments) if arguments.task or arguments.classes else task
    head = {"head": task.head, "head_rates": task.head_rates}
    task = dataclasses.replace(named, **head, levels=levels, drawn_on="", transparent="")  # type: ignore[arg-type]
    if not arguments.init:
        return task, dataclasses.replace(recipe, crf="dense", joint=False, weights=None)
    if task.classes != settings.task.classes:
        return task, dataclasses.replace(recipe, class_weights=())
    return task, recipe


def data_and_recipe(arguments: Namespace) -> tuple[Dataset, Recipe]:
    from densegcrf.runs.run import Run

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
