"""`densegcrf demo`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("demo"), metavar="DIR", help="(default: %(default)s)"
    )


def run(arguments: Namespace) -> None:
    launch.hand_over(arguments.argv)
    from densegcrf.evaluation.folders import format_scores
    from densegcrf.workflows.demo import PICTURE, demo

    print(format_scores(demo(arguments.out)))
    print(f"Open {arguments.out / PICTURE}. The trained run is {arguments.out / 'run'}.")
