"""What the commands that train share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Callable, Container

from densegcrf.cli import options, recipe_options
from densegcrf.runtime import launch
from densegcrf.runtime.team import TEAM

if TYPE_CHECKING:
    from densegcrf.workflows.train import Job


def add(parser: ArgumentParser, without: Container[str] = ()) -> None:
    options.add_data(parser)
    recipe_options.add(parser, without)
    parser.add_argument(
        "--control",
        action="store_true",
        help="also train the unary stream alone for phase 2's iterations, and compare with that",
    )
    options.add_device(parser)


def run(arguments: Namespace, lead: Callable[[Job], None]) -> None:
    """Calls `lead` in Caffe's Python. Under MPI only rank 0 does, and the others help it train."""
    recipe_options.task_and_recipe(arguments)  # Refuses a bad option before any set-up.
    launch.hand_over(arguments.argv)
    from densegcrf.runs import phases as driver
    from densegcrf.workflows.train import Job

    TEAM.join()
    device = options.device_from(arguments)
    if TEAM.rank:
        driver.follow(device)
        return
    data, recipe = recipe_options.data_and_recipe(arguments)
    lead(
        Job(
            data,
            recipe,
            arguments.out,
            device,
            arguments.phase1,
            arguments.control,
            arguments.trust,
        )
    )
    TEAM.announce(None)
