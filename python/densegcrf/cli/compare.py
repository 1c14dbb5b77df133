"""`densegcrf compare`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from densegcrf.cli import training_job

if TYPE_CHECKING:
    from densegcrf.workflows.train import Job


def add_arguments(parser: ArgumentParser) -> None:
    training_job.add(parser, without=("crf",))
    parser.add_argument(
        "--tune",
        type=int,
        default=0,
        metavar="N",
        help="tune the dense CRF on N training images (default: use DeepLab's settings)",
    )


def run(arguments: Namespace) -> None:
    def lead(job: Job) -> None:
        from densegcrf.workflows.studies import Study

        study = Study(*job)
        print(study.format(study.compare(arguments.tune)))

    training_job.run(arguments, lead)
