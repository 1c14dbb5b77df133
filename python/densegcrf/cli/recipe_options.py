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
    group.add_argument(
        "--phase1",
        type=Path,
        metavar="PATH",
        help="skip phase 1: take the unary stream of a DeepLab .caffemodel, or of a run, which "
        "then gives the task and the defaults too",
    )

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
    if arguments.phase1 and arguments.phase1.is_dir():
        from densegcrf.training.run import Run

        settings = Run(arguments.phase1).settings()
        task = (
            options.task_from(arguments) if arguments.task or arguments.classes else settings.task
        )
        recipe = dataclasses.replace(settings.recipe, crf="dense", joint=False, weights=None)
    else:
        task, recipe = options.task_from(arguments), PRESETS.get(arguments.task, SMALL)
    if arguments.recipe:
        recipe = SMALL if arguments.recipe == "small" else PRESETS.get(arguments.task, PAPER)
    changes: dict[str, Any] = {}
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


def data_and_recipe(arguments: Namespace) -> tuple[Dataset, Recipe]:
    task, recipe = task_and_recipe(arguments)
    data = options.dataset_from(arguments, task)
    if arguments.class_weights == ["balanced"]:
        recipe = dataclasses.replace(recipe, class_weights=data.balanced_weights())
    return data, recipe
