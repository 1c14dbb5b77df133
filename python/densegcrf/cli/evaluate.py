"""`densegcrf evaluate`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from densegcrf.cli import options
from densegcrf.errors import InputError
from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s RUN LIST [--json]\n"
        "       %(prog)s (--task T | --classes N) --predictions DIR --labels DIR [--json]"
    )
    parser.add_argument("run", type=Path, nargs="?", metavar="RUN", help="a trained run's folder")
    parser.add_argument("list", type=Path, nargs="?", metavar="LIST", help="`image label` lines")
    options.add_task(parser)
    parser.add_argument("--predictions", type=Path, metavar="DIR", help="label images to score")
    parser.add_argument("--labels", type=Path, metavar="DIR", help="the truth, matched by stem")
    parser.add_argument("--json", action="store_true", help="print JSON, with scores from 0 to 1")


def run(arguments: Namespace) -> None:
    folders = [arguments.predictions, arguments.labels]
    of_run = arguments.list and not any([*folders, arguments.task, arguments.classes])
    if of_run:
        launch.hand_over(arguments.argv)
    elif arguments.run or not all(folders):
        raise InputError("give either RUN and LIST, or a task with --predictions and --labels.")
    from densegcrf.workflows.evaluate import evaluate_folders, evaluate_run, format_scores

    if of_run:
        scores = evaluate_run(arguments.run, arguments.list)
    else:
        scores = evaluate_folders(options.task_from(arguments), *folders)
    print(json.dumps(scores, indent=2) if arguments.json else format_scores(scores))
