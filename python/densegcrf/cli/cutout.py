"""`densegcrf cutout`."""

from __future__ import annotations

import logging
import shlex
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from densegcrf.cli import options
from densegcrf.data.text import some
from densegcrf.errors import InputError

if TYPE_CHECKING:
    from densegcrf.cutouts.methods import Cutter

_FOR_ONE = ("box", "strokes", "mask", "overlay", "plot", "overwrite", "soft")
_FOR_MANY = ("task", "classes", "jobs", "overlays")
log = logging.getLogger(__name__)


def add_cutout(parser: ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s PHOTO [--box X1 Y1 X2 Y2] [--strokes FILE] [--out PNG] [options]\n"
        "       %(prog)s FOLDER --boxes CSV|XML_FOLDER --out DIR [options]"
    )
    parser.add_argument("source", type=Path, metavar="PHOTO|FOLDER")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="PNG|DIR",
        help="the object on a transparent background (default, if nothing else is asked for: "
        "STEM-cutout.png); or, with --boxes, the folder for the labels and their list",
    )
    parser.add_argument(
        "--method",
        choices=("auto", "grabcut", "em", "dual"),
        default="auto",
        help="auto, the default, is the fastest and the most accurate; grabcut uses Gaussian "
        "mixtures, and em histograms; dual says how far from optimal its mask can be",
    )
    parser.add_argument(
        "--max-side", type=int, metavar="PIXELS", help="have grabcut, em or dual solve a small copy"
    )

    one = parser.add_argument_group("one photo")
    one.add_argument("--box", nargs="+", metavar="N", help="X1 Y1 X2 Y2, from the top left")
    one.add_argument(
        "--strokes",
        type=Path,
        metavar="FILE",
        help="a copy of the photo, or a layer, painted green on the object and red on the rest",
    )
    for flag, summary in (
        ("--mask", "write 255 on the object, and 0 elsewhere"),
        ("--overlay", "write the photo with the object outlined"),
        ("--plot", "plot the energy against the bound; needs --method dual"),
    ):
        one.add_argument(flag, type=Path, metavar="PNG", help=summary)
    one.add_argument("--soft", action="store_true", help="give --out and --mask a soft edge")
    one.add_argument("--overwrite", action="store_true", help="replace outputs that exist")

    many = parser.add_argument_group("boxes to training masks")
    many.add_argument(
        "--boxes",
        type=Path,
        metavar="CSV|XML_FOLDER",
        help="a CSV of image,x1,y1,x2,y2,class, or PASCAL VOC's annotations; --task or --classes "
        "sets the classes' order",
    )
    many.add_argument("--jobs", type=int, metavar="N", help="photos at once (default: one a core)")
    many.add_argument("--overlays", action="store_true", help="also draw the labels on the photos")
    options.add_task(parser)
    options.add_drawn_on(parser, "--strokes and --boxes")


def run_cutout(arguments: Namespace) -> None:
    for name in _FOR_ONE if arguments.boxes else _FOR_MANY:
        if getattr(arguments, name):
            raise InputError(
                f"--{name} {'is for one photo, not for' if arguments.boxes else 'needs'} --boxes."
            )
    from densegcrf.cutouts.methods import Cutter

    (_many if arguments.boxes else _one)(arguments, Cutter(arguments.method, arguments.max_side))


def _one(arguments: Namespace, method: Cutter) -> None:
    from densegcrf.cutouts.api import CutoutWarning
    from densegcrf.cutouts.files import Targets, cut_file

    if arguments.source.is_dir():
        raise InputError(f"{arguments.source} is a folder. Give its photos' boxes with --boxes.")
    if not (arguments.box or arguments.strokes):
        raise InputError("say where the object is, with --box X1 Y1 X2 Y2 or --strokes FILE.")
    words = " ".join(arguments.box or []).replace(",", " ").strip("()[]").split()
    try:
        box = [float(word) for word in words] if arguments.box else None
    except ValueError:
        raise InputError(f"--box takes four numbers, not {' '.join(words)}.") from None
    out = arguments.out
    if not (out or arguments.mask or arguments.overlay or arguments.plot):
        out = Path(f"{arguments.source.stem}-cutout.png")
    paths = out, arguments.mask, arguments.overlay, arguments.plot
    outputs = Targets(*paths, arguments.overwrite, arguments.soft)
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", CutoutWarning)
        result = cut_file(
            arguments.source, box, arguments.strokes, method, outputs, arguments.drawn_on
        )
    for doubt in doubts:
        log.warning(f"warning: {doubt.message}")
    print(f"The object has {result.mask.sum():,} pixels, {result.mask.mean():.1%} of the photo.")
    if result.lower_bound is not None:
        subject = "The small copy's energy" if arguments.max_side else "Its energy"
        print(f"{subject} is {result.energy:,.3f}: {result.verdict}.")
    print(f"Wrote {', '.join(map(str, outputs.paths))}.")


def _many(arguments: Namespace, method: Cutter) -> None:
    from densegcrf.cutouts.batch import CLASSES, LIST, PROBLEMS, boxes_to_masks
    from densegcrf.runtime.launch import shell_command

    out = arguments.out
    if out is None:
        raise InputError("name a folder for the labels, with --out.")
    classes = options.task_from(arguments).classes if arguments.task or arguments.classes else None
    summary = boxes_to_masks(
        arguments.source,
        arguments.boxes,
        out,
        method,
        classes,
        arguments.jobs,
        arguments.overlays,
        arguments.drawn_on,
    )
    states = summary.states
    if usable := states["made"] + states["current"] + states["kept"]:
        print(f"Model-labelled photos in {out}: {usable}, of which {states['made']} are new.")
        print(f"Classes: {', '.join(summary.classes)}.")
        train = ["train", out / LIST, "--classes", out / CLASSES, "--out", out / "run"]
        print(f"To train on them:\n  {shell_command()} {shlex.join(map(str, train))}", flush=True)
    if summary.notes:
        log.warning(f"warning: check these, from {out / PROBLEMS}:{some(summary.notes, 10)}")
    if summary.errors:
        raise InputError(
            f"these were left out, as {out / PROBLEMS} says:{some(summary.errors, 10)}"
        )
