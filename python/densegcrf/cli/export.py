"""`densegcrf export`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from densegcrf.cli import options
from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a trained run's folder")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    options.add_trust(parser)


def run(arguments: Namespace) -> None:
    launch.hand_over(arguments.argv)
    from densegcrf.workflows.export import export

    export(arguments.run, arguments.out, arguments.trust)
    print(f"{arguments.out} now works in place of the run, and with densegcrf.Predictor.")
