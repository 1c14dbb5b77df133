"""`densegcrf tune`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from densegcrf.cli import options
from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a trained run's folder")
    parser.add_argument(
        "data", type=Path, metavar="DATA", help=f"training images: {options.DATA_HELP}"
    )
    parser.add_argument("--labels", type=Path, metavar="DIR", help="DATA's labels, matched by stem")
    options.add_root(parser)
    options.add_reading(parser)
    parser.add_argument("--images", type=int, default=50, metavar="N", help="use N (default: 50)")
    parser.add_argument("--unary", action="store_true", help="tune for the unary stream's scores")
    options.add_device(parser)
    options.add_trust(parser)


def run(arguments: Namespace) -> None:
    launch.hand_over(arguments.argv)
    from densegcrf.data.sources import find_pairs
    from densegcrf.evaluation.validate import tune_dense_crf
    from densegcrf.metrics import metric_for
    from densegcrf.workflows.segmenter import Segmenter

    pairs = find_pairs(arguments.data, arguments.labels, arguments.root)
    segmenter = Segmenter(
        arguments.run,
        options.device_from(arguments),
        arguments.unary,
        trust=arguments.trust,
        task=options.run_task(arguments),
    )
    settings, scores = tune_dense_crf(segmenter, pairs, arguments.images, arguments.unary)
    metric = metric_for(segmenter.settings.task)
    none, default, tuned = map(metric.show, scores)
    print(
        f"{settings}\n{metric.title} on those images: {none} without it, {default} with DeepLab's "
        f"settings, {tuned} with these.\n--dense-crf now reads {segmenter.run.dense_crf_file}."
    )
