"""`densegcrf attach`."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from densegcrf.cli import recipe_options
from densegcrf.recipes import SMALL, Recipe
from densegcrf.runtime import launch


def add_attach(parser: ArgumentParser) -> None:
    parser.add_argument("net", type=Path, metavar="NET", help="your training net's prototxt")
    parser.add_argument("scores", metavar="BLOB", help="its class scores, before any softmax")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the new files")
    parser.add_argument(
        "--net-weights", type=Path, metavar="FILE", help="its trained .caffemodel, to be checked"
    )
    parser.add_argument(
        "--set",
        type=lambda pair: pair.partition("=")[::2],
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="fills in a placeholder, such as DeepLab's ${NUM_LABELS}",
    )
    add = parser.add_argument_group("for what can't be measured").add_argument
    add("--image", metavar="BLOB", help="the blob that the scores are computed from")
    add(
        "--inputs",
        choices=("bgr", "rgb", "bgr-raw", "rgb-raw", "bgr-unit", "rgb-unit", "rgb-normalised"),
        help="what that holds: 0 to 255 less the mean, 0 to 255 (raw), 0 to 1 (unit), or values "
        "of mean 0 and deviation 1 (normalised) (default: bgr, or bgr-raw if NET shows that)",
    )
    add(
        "--photos", type=Path, metavar="DIR", help="to set the CRF's start on, in place of its data"
    )
    add("--shape", type=int, nargs=3, metavar=("C", "H", "W"), help="of the image")
    add("--classes", type=int, metavar="N", help="the scores' channels")
    add(
        "--grid",
        type=float,
        nargs=2,
        metavar=("STEP", "OFFSET"),
        help="score i is centred on pixel OFFSET + i * STEP",
    )
    group = parser.add_argument_group("the pairwise stream and its training, as in `train`")
    names = ("backbone", "weights", "pairwise_cut", "dimension")
    recipe_options.add_fields(group, names, [SMALL])
    group.add_argument("--iterations", dest="steps", type=int, default=2000, help="[2000]")
    group.add_argument("--rate", type=float, default=SMALL.rates[1], help="[%(default)s]")


def run_attach(arguments: Namespace) -> None:
    phases = {"iterations": (arguments.steps,) * 2, "rates": (arguments.rate,) * 2}
    # The user's data layer has a batch of its own.
    recipe = Recipe(**{**recipe_options.given(arguments), **phases, "batch": 1})
    # Python layers may need the user's path, which Caffe's Python isn't given.
    path = os.environ.setdefault("DENSEGCRF_LAYER_PATH", os.getenv("PYTHONPATH", ""))
    launch.hand_over(arguments.argv)
    from densegcrf.attaching.attach import attach

    names = ("net_weights", "classes", "image", "inputs", "photos", "shape", "grid")
    command = attach(
        arguments.net,
        arguments.scores,
        arguments.out,
        recipe,
        placeholders=dict(arguments.set),
        python_path=path.split(os.pathsep),
        **{name: getattr(arguments, name) for name in names},
    )
    print(f"The CRF's scores are the blob 'gcrf'. From where your net trains, run:\n  {command}")
