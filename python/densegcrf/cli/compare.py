"""`densegcrf compare`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from densegcrf.cli import study_options


def add_arguments(parser: ArgumentParser) -> None:
    study_options.add(parser, without=("crf",))
    parser.add_argument(
        "--tune",
        type=int,
        default=0,
        metavar="N",
        help="tune the dense CRF on N training images (default: use DeepLab's settings)",
    )


def run(arguments: Namespace) -> None:
    study = study_options.study_from(arguments)
    print(study.format(study.compare(arguments.tune)))
