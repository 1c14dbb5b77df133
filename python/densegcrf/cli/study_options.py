"""What the commands for the paper's tables share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Container

from densegcrf.cli import options, recipe_options
from densegcrf.runtime import launch

if TYPE_CHECKING:
    from densegcrf.workflows.studies import Study


def add(parser: ArgumentParser, without: Container[str]) -> None:
    options.add_data(parser)
    recipe_options.add(parser, without)
    recipe_options.add_control(parser)
    options.add_device(parser)


def study_from(arguments: Namespace) -> Study:
    recipe_options.task_and_recipe(arguments)  # Refuses a bad option before any set-up.
    launch.hand_over(arguments.argv)
    from densegcrf.workflows.studies import Study

    device = options.device_from(arguments)
    data, recipe = recipe_options.data_and_recipe(arguments)
    return Study(data, recipe, arguments.out, device, arguments.phase1, arguments.control)
