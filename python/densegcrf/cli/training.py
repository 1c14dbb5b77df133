"""The commands that generate or train runs."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Container, Iterator

from densegcrf.cli import options, recipe_options
from densegcrf.errors import InputError
from densegcrf.recipes import PAIRWISE_CUTS
from densegcrf.runtime import devices, launch
from densegcrf.runtime.team import TEAM

if TYPE_CHECKING:
    from densegcrf.workflows.train import Job


def add_train(parser: ArgumentParser) -> None:
    _add_job(parser)


def run_train(arguments: Namespace) -> None:
    for job in _led(arguments):
        from densegcrf.evaluation.tables import format_scores
        from densegcrf.workflows.train import train

        if scores := train(job):
            print(f"{format_scores(job.data.task.kind, scores)}\nOpen {job.out / 'report.html'}.")
        print(f"The trained run is {job.out}.")


def add_generate(parser: ArgumentParser) -> None:
    parser.epilog = "Without DATA, only the prototxts are written, and they read train.txt."
    options.add_data(parser, optional=True)
    recipe_options.add(parser)


def run_generate(arguments: Namespace) -> None:
    task, recipe = recipe_options.task_and_recipe(arguments)
    if arguments.data is None and (
        arguments.phase1 or arguments.init or arguments.class_weights == ["balanced"]
    ):
        raise InputError("--init, --phase1 and balanced class weights need DATA. Name the images.")
    launch.hand_over(arguments.argv)
    from densegcrf.workflows.generate import generate, generate_prototxts

    if arguments.data is None:
        print(*generate_prototxts(task, recipe, arguments.out), sep="\n")
    else:
        data, recipe = recipe_options.data_and_recipe(arguments)
        run = generate(data, recipe, arguments.out, arguments.phase1, None, arguments.trust)
        print(*run.stock_commands(0 if devices.is_cuda_build() else None), sep="\n")


def add_grid(parser: ArgumentParser) -> None:
    _add_job(parser, without=("crf", "neighbors", "pairwise_cut", "dimension"))
    parser.add_argument(
        "--cuts", nargs="+", choices=PAIRWISE_CUTS, default=PAIRWISE_CUTS, help="(default: all)"
    )
    parser.add_argument(
        "--dimensions",
        type=int,
        nargs="+",
        default=(64, 128, 256, 512),
        metavar="D",
        help="(default: 64 128 256 512)",
    )


def run_grid(arguments: Namespace) -> None:
    for job in _led(arguments):
        from densegcrf.workflows.studies import grid

        print(grid(job, arguments.cuts, arguments.dimensions))


def add_compare(parser: ArgumentParser) -> None:
    _add_job(parser, without=("crf",))
    parser.add_argument(
        "--tune",
        type=int,
        default=0,
        metavar="N",
        help="tune the dense CRF on N training images (default: use DeepLab's settings)",
    )


def run_compare(arguments: Namespace) -> None:
    for job in _led(arguments):
        from densegcrf.workflows.studies import compare

        print(compare(job, arguments.tune))


def add_demo(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("demo"), metavar="DIR", help="(default: %(default)s)"
    )


def run_demo(arguments: Namespace) -> None:
    launch.hand_over(arguments.argv)
    from densegcrf.data.scenes import TASK
    from densegcrf.evaluation.tables import format_scores
    from densegcrf.workflows.demo import PICTURE, demo

    print(format_scores(TASK.kind, demo(arguments.out)))
    print(f"Open {arguments.out / PICTURE}. The trained run is {arguments.out / 'run'}.")


def _add_job(parser: ArgumentParser, without: Container[str] = ()) -> None:
    options.add_data(parser)
    recipe_options.add(parser, without)
    parser.add_argument(
        "--control",
        action="store_true",
        help="also train the unary stream alone for phase 2's iterations, and compare with that",
    )
    options.add_device(parser)


def _led(arguments: Namespace) -> Iterator[Job]:
    """Yields the job in Caffe's Python. Under MPI only rank 0 gets it, and the others help."""
    recipe_options.task_and_recipe(arguments)  # Refuses a bad option before any set-up.
    launch.hand_over(arguments.argv)
    from densegcrf.runs import phases
    from densegcrf.workflows.engines import engine_on
    from densegcrf.workflows.train import Job

    TEAM.join()
    device = options.device_from(arguments)
    if TEAM.rank:
        phases.follow(engine_on(device))
        return
    data, recipe = recipe_options.data_and_recipe(arguments)
    choices = arguments.phase1, arguments.control, arguments.trust
    yield Job(data, recipe, arguments.out, device, *choices)
    TEAM.announce(None)
