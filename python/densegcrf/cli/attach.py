"""`densegcrf attach`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from densegcrf.recipes import BACKBONES, PAIRWISE_CUTS, Recipe
from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", type=Path, metavar="NET", help="your training net's prototxt")
    parser.add_argument("scores", metavar="BLOB", help="its class scores, before any softmax")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the new files")
    parser.add_argument("--classes", type=int, metavar="N", help="(default: as NET shows)")
    parser.add_argument("--image", metavar="BLOB", help="(default: NET's first blob)")
    parser.add_argument(
        "--inputs",
        choices=("bgr", "rgb", "rgb-normalised"),
        default="bgr",
        help="what that blob holds: 0 to 255 less the mean, or that over the deviation "
        "(default: %(default)s)",
    )
    group = parser.add_argument_group("the pairwise stream and its training, as in `train`")
    options: dict[str, dict[str, Any]] = {
        "--backbone": {"choices": BACKBONES, "default": Recipe.backbone},
        "--weights": {"default": None},
        "--pairwise-cut": {"choices": PAIRWISE_CUTS, "default": Recipe.pairwise_cut},
        "--dimension": {"type": int, "default": Recipe.dimension, "metavar": "D"},
        "--iterations": {"type": int, "default": 2000},
        "--rate": {"type": float, "default": Recipe.rates[1]},
    }
    for flag, details in options.items():
        shown = details["default"] or "the backbone's"
        group.add_argument(flag, help=f"(default: {shown})", **details)


def run(arguments: Namespace) -> None:
    recipe = Recipe(
        arguments.backbone,
        arguments.weights,
        arguments.pairwise_cut,
        arguments.dimension,
        batch=1,  # The user's data layer has its own.
        iterations=(arguments.iterations,) * 2,
        rates=(arguments.rate,) * 2,
    )
    launch.hand_over(arguments.argv)
    from densegcrf.workflows.attach import RESULT, attach

    options = {name: getattr(arguments, name) for name in ("classes", "image", "inputs")}
    command = attach(arguments.net, arguments.scores, arguments.out, recipe, **options)
    print(
        f"The CRF's scores are the blob {RESULT!r}. From the folder where your net trains, and "
        f"with your own weights, run:\n  {command}"
    )
