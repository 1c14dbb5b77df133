"""`densegcrf train`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from densegcrf.cli import training_job

if TYPE_CHECKING:
    from densegcrf.workflows.train import Job


def add_arguments(parser: ArgumentParser) -> None:
    training_job.add(parser)


def run(arguments: Namespace) -> None:
    def lead(job: Job) -> None:
        from densegcrf.evaluation.folders import format_scores
        from densegcrf.workflows.train import train

        scores = train(*job)
        if scores:
            print(format_scores(scores), f"Open {job.out / 'report.html'}.", sep="\n")
        print(f"The trained run is {job.out}.")

    training_job.run(arguments, lead)
