"""`densegcrf evaluate`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from densegcrf.cli import options
from densegcrf.errors import InputError
from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s RUN DATA [--report FILE] [--dense-crf] [--json]\n"
        "       %(prog)s (--task T | --classes N|FILE) --predictions DIR --labels DIR [--json]"
    )
    parser.add_argument("run", type=Path, nargs="?", metavar="RUN", help="a trained run's folder")
    parser.add_argument("data", type=Path, nargs="?", metavar="DATA", help=options.DATA_HELP)
    options.add_task(parser)
    parser.add_argument("--predictions", type=Path, metavar="DIR", help="labels or maps to score")
    parser.add_argument("--labels", type=Path, metavar="DIR", help="the truth, matched by stem")
    options.add_root(parser)
    options.add_reading(parser)
    options.add_dense_crf(parser)
    parser.add_argument("--report", type=Path, metavar="FILE", help="write an HTML report")
    parser.add_argument("--json", action="store_true", help="print JSON, with scores from 0 to 1")
    options.add_device(parser)
    options.add_trust(parser)


def run(arguments: Namespace) -> None:
    of_folder = any([arguments.predictions, arguments.task, arguments.classes])
    of_run = any([arguments.run, arguments.dense_crf, arguments.report])
    if of_run == of_folder or not (arguments.data or (arguments.predictions and arguments.labels)):
        raise InputError(
            "give either RUN and DATA, or a task with --predictions and --labels. --report and "
            "--dense-crf need a run."
        )
    if of_run:
        launch.hand_over(arguments.argv)
    from densegcrf.evaluation.folders import evaluate_folders, format_scores

    if of_run:
        scores = _evaluate_run(arguments)
    else:
        task = options.with_reading(arguments, options.task_from(arguments))
        scores = evaluate_folders(task, arguments.predictions, arguments.labels)
    print(json.dumps(scores, indent=2) if arguments.json else format_scores(scores))


def _evaluate_run(arguments: Namespace) -> dict[str, Any]:
    from densegcrf.data.sources import find_pairs
    from densegcrf.evaluation import report, validate

    task = options.run_task(arguments)
    pairs = find_pairs(arguments.data, arguments.labels, arguments.root, "val")
    if arguments.report:
        report.check_target(arguments.report)
    return validate.evaluate_run(
        arguments.run,
        pairs,
        dense_crf=arguments.dense_crf,
        device=options.device_from(arguments),
        report_file=arguments.report,
        trust=arguments.trust,
        task=task,
    )
