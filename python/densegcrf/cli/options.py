"""Options that several commands share."""

from __future__ import annotations

import dataclasses
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from densegcrf.errors import InputError
from densegcrf.recipes import BACKBONES, PAIRWISE_CUTS, Recipe
from densegcrf.tasks import TASKS, Task


def add_task(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--task", choices=TASKS, help="a set of named classes")
    group.add_argument(
        "--classes", type=int, metavar="N", help="your own labels, 0 to N-1; 255 is ignored"
    )


def task_from(arguments: Namespace) -> Task:
    if arguments.task:
        return TASKS[arguments.task]
    if arguments.classes is None:
        raise InputError("say what the labels are, with --task or --classes.")
    return Task.numbered(arguments.classes)


def add_recipe(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run folder")
    add_task(parser)
    group = parser.add_argument_group("recipe")

    def option(flag: str, summary: str, **details: Any) -> None:
        default = getattr(Recipe, details.get("dest", flag[2:].replace("-", "_")))
        if default is not None:
            shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
            summary += f" (default: {shown})"
        group.add_argument(flag, default=default, help=summary, **details)

    phases = {"nargs": 2, "metavar": ("PHASE1", "PHASE2")}
    option("--backbone", "the ResNet of both streams", choices=BACKBONES)
    option(
        "--weights",
        "a timm model's name on Hugging Face, its .safetensors file, or 'random' "
        f"(default for resnet18: {BACKBONES['resnet18'].weights})",
    )
    option("--pairwise-cut", "the pairwise stream's last block", choices=PAIRWISE_CUTS)
    option("--dimension", "the length of an embedding", type=int, metavar="D")
    option("--lambda", "the CRF's lambda", type=float, dest="lam", metavar="LAMBDA")
    option("--crop", "the side of a training crop, 8k + 1 pixels", type=int)
    option("--batch", "images per iteration", type=int)
    option("--iterations", "of each phase", type=int, **phases)
    option("--rates", "each phase's first learning rate", type=float, **phases)
    option("--scales", "for augmentation", type=float, nargs="+", metavar="SCALE")
    option("--seed", "decides the first weights and every sample", type=int)


def recipe_from(arguments: Namespace) -> Recipe:
    values: dict[str, Any] = {}
    for field in dataclasses.fields(Recipe):
        value = getattr(arguments, field.name)
        values[field.name] = tuple(value) if isinstance(value, list) else value
    return Recipe(**values)
