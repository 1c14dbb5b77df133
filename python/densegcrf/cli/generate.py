"""`densegcrf generate`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from densegcrf.cli import options
from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "list",
        type=Path,
        nargs="?",
        help="a text file of `image label` lines. Without one, only the prototxts are written, "
        "and they read train.txt",
    )
    options.add_recipe(parser)


def run(arguments: Namespace) -> None:
    task, recipe = options.task_from(arguments), options.recipe_from(arguments)
    launch.hand_over(arguments.argv)
    from densegcrf.training import prepare

    if arguments.list is None:
        print(*prepare.generate_prototxts(task, recipe, arguments.out), sep="\n")
    else:
        run = prepare.generate(task, recipe, arguments.list, arguments.out)
        print(*run.stock_commands(), sep="\n")
