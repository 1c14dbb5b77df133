"""`densegcrf train`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from densegcrf.cli import options, recipe_options
from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    options.add_data(parser)
    recipe_options.add(parser)
    recipe_options.add_control(parser)
    options.add_device(parser)


def run(arguments: Namespace) -> None:
    recipe_options.task_and_recipe(arguments)  # Refuses a bad option before any set-up.
    launch.hand_over(arguments.argv)
    from densegcrf.workflows.evaluate import format_scores
    from densegcrf.workflows.train import train

    device = options.device_from(arguments)
    data, recipe = recipe_options.data_and_recipe(arguments)
    out, phase1, control = arguments.out, arguments.phase1, arguments.control
    scores = train(data, recipe, out, phase1=phase1, control=control, device=device)
    if scores:
        print(format_scores(scores), f"Open {out / 'report.html'}.", sep="\n")
    print(f"The trained run is {out}.")
