"""The commands that use a trained run."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from densegcrf import ownership
from densegcrf.cli import options
from densegcrf.errors import InputError
from densegcrf.runtime import launch
from densegcrf.runtime.team import TEAM

_COMPETITIONS = ("comp6_test", "comp6_val", "comp5_test", "comp5_val")


def _add_run(parser: ArgumentParser, **details: Any) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a trained run's folder", **details)
    options.add_trust(parser)


def _loading(arguments: Namespace) -> dict[str, Any]:
    task = options.run_task(arguments)
    return {"task": task, "device": options.device_from(arguments), "trust": arguments.trust}


def add_predict(parser: ArgumentParser) -> None:
    _add_run(parser)
    parser.add_argument(
        "images", type=Path, nargs="+", metavar="IMAGE", help="a file, a folder, or a list of ids"
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="gets STEM.png, the labels; overlays/STEM.png; and for saliency, maps/STEM.png",
    )
    options.add_root(parser)
    options.add_reading(parser, labels=False)
    parser.add_argument("--unary", action="store_true", help="leave the CRF out")
    options.add_postprocessing(parser)
    parser.add_argument(
        "--probabilities", action="store_true", help="write probabilities/STEM.npy, L x H x W"
    )
    parser.add_argument(
        "--coupling",
        type=int,
        nargs=2,
        metavar=("X", "Y"),
        help="draw what this pixel is coupled to, in coupling/STEM.png",
    )
    parser.add_argument(
        "--archive",
        nargs="?",
        const=_COMPETITIONS[0],
        choices=_COMPETITIONS,
        help="write results.tgz for the VOC server (default: comp6_test, for training on more "
        "than VOC)",
    )
    options.add_device(parser)


def run_predict(arguments: Namespace) -> None:
    launch.hand_over(arguments.argv)
    from densegcrf.inference.files import Outputs
    from densegcrf.workflows.predict import predict

    TEAM.join()
    count = predict(
        arguments.run,
        arguments.images,
        arguments.out,
        arguments.unary,
        dense_crf=arguments.dense_crf,
        refine=arguments.refine,
        outputs=Outputs(arguments.probabilities, arguments.coupling, arguments.archive),
        root=arguments.root,
        **_loading(arguments),
    )
    if not TEAM.rank:
        print(f"Labelled {count} image{'s' * (count != 1)} in {arguments.out}.")


def add_evaluate(parser: ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s RUN DATA [--report FILE] [--refine | --dense-crf] [--json]\n"
        "       %(prog)s (--task T | --classes N|FILE) --predictions DIR --labels DIR [--json]"
    )
    _add_run(parser, nargs="?")
    parser.add_argument("data", type=Path, nargs="?", metavar="DATA", help=options.DATA_HELP)
    options.add_task(parser)
    parser.add_argument("--predictions", type=Path, metavar="DIR", help="labels or maps to score")
    parser.add_argument("--labels", type=Path, metavar="DIR", help="the truth, matched by stem")
    options.add_root(parser)
    options.add_reading(parser)
    options.add_postprocessing(parser)
    parser.add_argument("--report", type=Path, metavar="FILE", help="write an HTML report")
    parser.add_argument("--json", action="store_true", help="print JSON, with scores from 0 to 1")
    options.add_device(parser)


def run_evaluate(arguments: Namespace) -> None:
    of_folder = any([arguments.predictions, arguments.task, arguments.classes])
    of_run = any([arguments.run, arguments.dense_crf, arguments.refine, arguments.report])
    if of_run == of_folder or not (arguments.data or (arguments.predictions and arguments.labels)):
        raise InputError(
            "give either RUN and DATA, or a task with --predictions and --labels. --report, "
            "--refine and --dense-crf need a run."
        )
    if of_run:
        launch.hand_over(arguments.argv)
    from densegcrf.evaluation.tables import format_scores

    if of_run:
        from densegcrf.data.sources import find_pairs
        from densegcrf.workflows.evaluate import evaluate_run

        if arguments.report:
            ownership.check(arguments.report, "report")
        pairs = find_pairs(arguments.data, arguments.labels, arguments.root, "val")
        loading = _loading(arguments)
        choices = {"dense_crf": arguments.dense_crf, "report_file": arguments.report, **loading}
        task = loading["task"]
        scores = evaluate_run(arguments.run, pairs, refine=arguments.refine, **choices)
    else:
        from densegcrf.evaluation.folders import evaluate_folders

        task = options.with_reading(arguments, options.task_from(arguments))
        scores = evaluate_folders(task, arguments.predictions, arguments.labels)
    print(json.dumps(scores, indent=2) if arguments.json else format_scores(task.kind, scores))


def add_tune(parser: ArgumentParser) -> None:
    _add_run(parser)
    parser.add_argument(
        "data", type=Path, metavar="DATA", help=f"training images: {options.DATA_HELP}"
    )
    parser.add_argument("--labels", type=Path, metavar="DIR", help="DATA's labels, matched by stem")
    options.add_root(parser)
    options.add_reading(parser)
    parser.add_argument("--images", type=int, default=50, metavar="N", help="use N (default: 50)")
    parser.add_argument("--unary", action="store_true", help="tune for the unary stream's scores")
    parser.add_argument("--refine", action="store_true", help="tune --refine, not --dense-crf")
    options.add_device(parser)


def run_tune(arguments: Namespace) -> None:
    launch.hand_over(arguments.argv)
    from densegcrf.data.sources import find_pairs
    from densegcrf.inference.postprocess import DenseCRF
    from densegcrf.inference.refinement import Refinement
    from densegcrf.workflows.evaluate import tune_run
    from densegcrf.workflows.segmenter import Segmenter

    pairs = find_pairs(arguments.data, arguments.labels, arguments.root)
    segmenter = Segmenter(arguments.run, unary=arguments.unary, **_loading(arguments))
    kind, flag = (Refinement, "--refine") if arguments.refine else (DenseCRF, "--dense-crf")
    settings, scores = tune_run(segmenter, pairs, arguments.images, arguments.unary, kind)
    metric = segmenter.task.kind
    none, default, tuned = map(metric.show, scores)
    print(
        f"{settings}\n{metric.title} on those images: {none} without it, {default} with the "
        f"defaults, {tuned} with these.\n{flag} now reads {segmenter.run.folder / kind.FILE}."
    )


def add_export(parser: ArgumentParser) -> None:
    _add_run(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")


def run_export(arguments: Namespace) -> None:
    launch.hand_over(arguments.argv)
    from densegcrf.workflows.export import export

    export(arguments.run, arguments.out, arguments.trust)
    print(f"{arguments.out} now works in place of the run, and with densegcrf.Predictor.")
