"""`densegcrf grid`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from densegcrf.cli import study_options
from densegcrf.recipes import PAIRWISE_CUTS


def add_arguments(parser: ArgumentParser) -> None:
    study_options.add(parser, without=("crf", "neighbors", "pairwise_cut", "dimension"))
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
    study, axes = study_options.study_from(arguments), (arguments.cuts, arguments.dimensions)
    summary = study.grid(*axes)
    print(study.format(summary), study.format_grid(summary, *axes), sep="\n\n")
