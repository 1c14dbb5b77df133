"""`densegcrf generate`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from densegcrf.cli import options, recipe_options
from densegcrf.errors import InputError
from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Without DATA, only the prototxts are written, and they read train.txt."
    options.add_data(parser, optional=True)
    recipe_options.add(parser)


def run(arguments: Namespace) -> None:
    task, recipe = recipe_options.task_and_recipe(arguments)
    if arguments.data is None and (
        arguments.phase1 or arguments.init or arguments.class_weights == ["balanced"]
    ):
        raise InputError("--init, --phase1 and balanced class weights need DATA. Name the images.")
    launch.hand_over(arguments.argv)
    from densegcrf.runs.settings import Settings
    from densegcrf.runtime.devices import is_cuda_build
    from densegcrf.training import prepare

    if arguments.data is None:
        print(*prepare.generate_prototxts(Settings(task, recipe), arguments.out), sep="\n")
    else:
        data, recipe = recipe_options.data_and_recipe(arguments)
        run = prepare.generate(data, recipe, arguments.out, arguments.phase1, None, arguments.trust)
        print(*run.stock_commands(0 if is_cuda_build() else None), sep="\n")
