"""`densegcrf grid`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from densegcrf.cli import training_job
from densegcrf.recipes import PAIRWISE_CUTS

if TYPE_CHECKING:
    from densegcrf.workflows.train import Job


def add_arguments(parser: ArgumentParser) -> None:
    training_job.add(parser, without=("crf", "neighbors", "pairwise_cut", "dimension"))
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


def run(arguments: Namespace) -> None:
    def lead(job: Job) -> None:
        from densegcrf.workflows.studies import Study

        study, axes = Study(*job), (arguments.cuts, arguments.dimensions)
        summary = study.grid(*axes)
        print(study.format(summary), study.format_grid(summary, *axes), sep="\n\n")

    training_job.run(arguments, lead)
