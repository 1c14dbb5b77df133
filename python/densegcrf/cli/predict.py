"""`densegcrf predict`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from densegcrf.cli import options
from densegcrf.runtime import launch
from densegcrf.runtime.team import TEAM

_COMPETITIONS = ("comp6_test", "comp6_val", "comp5_test", "comp5_val")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a trained run's folder")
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
    options.add_dense_crf(parser)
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
    options.add_trust(parser)


def run(arguments: Namespace) -> None:
    launch.hand_over(arguments.argv)
    from densegcrf.workflows.predict import Outputs, predict

    TEAM.join()
    count = predict(
        arguments.run,
        arguments.images,
        arguments.out,
        arguments.unary,
        dense_crf=arguments.dense_crf,
        outputs=Outputs(arguments.probabilities, arguments.coupling, arguments.archive),
        root=arguments.root,
        device=options.device_from(arguments),
        trust=arguments.trust,
        task=options.run_task(arguments),
    )
    if not TEAM.rank:
        print(f"Labelled {count} image{'s' * (count != 1)} in {arguments.out}.")
