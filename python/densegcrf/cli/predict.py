"""`densegcrf predict`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a trained run's folder")
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGE", help="a file or a folder")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="gets STEM.png, the labels, and overlays/STEM.png",
    )
    parser.add_argument("--unary", action="store_true", help="leave the CRF out")


def run(arguments: Namespace) -> None:
    launch.hand_over(arguments.argv)
    from densegcrf.workflows.predict import predict

    count = predict(arguments.run, arguments.images, arguments.out, arguments.unary)
    print(f"Labelled {count} image{'s' * (count != 1)} in {arguments.out}.")
