"""`densegcrf train`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from densegcrf.cli import options
from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("list", type=Path, help="a text file of `image label` lines")
    parser.add_argument("--val", type=Path, metavar="LIST", help="a list to score at the end")
    options.add_recipe(parser)


def run(arguments: Namespace) -> None:
    task, recipe = options.task_from(arguments), options.recipe_from(arguments)
    launch.hand_over(arguments.argv)
    from densegcrf.workflows.evaluate import format_scores
    from densegcrf.workflows.train import train

    scores = train(task, recipe, arguments.list, arguments.out, arguments.val)
    if scores:
        print(format_scores(scores))
    print(f"The trained run is {arguments.out}.")
