"""Options that several commands share."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from densegcrf.data.classes import read_classes
from densegcrf.errors import InputError
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.runtime.team import TEAM
from densegcrf.tasks import DRAWN_ON, TASKS, TRANSPARENT, Task

if TYPE_CHECKING:
    from densegcrf.data.dataset import Dataset

DATA_HELP = "a list of `image label` lines or of ids, a VOC tree, or a folder"


def add_task(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--task", choices=TASKS, help="one of the paper's tasks")
    group.add_argument(
        "--classes",
        metavar="N|FILE",
        help="your own: a count, for labels 0 to N-1, or a file of names, each with perhaps its "
        "raw id or colour",
    )


def task_from(arguments: Namespace) -> Task:
    if arguments.task:
        return TASKS[arguments.task]
    if arguments.classes is None:
        raise InputError("say what the labels are, with --task or --classes.")
    if arguments.classes.lstrip("-").isdecimal():
        return Task.numbered(int(arguments.classes))
    return read_classes(Path(arguments.classes))


def add_reading(parser: ArgumentParser, labels: bool = True) -> None:
    """The options for files that can be read in two ways. Without `labels`, only for photos."""
    parser.add_argument(
        "--levels",
        type=int,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="black and white in photos of more than 8 bits (default: the training photos' range)",
    )
    if labels:
        add_drawn_on(parser, "labels")
        parser.add_argument(
            "--transparent",
            choices=TRANSPARENT,
            help="what a label file's clear pixels are; hidden takes the value stored under them",
        )


def add_drawn_on(parser: ArgumentParser, what: str) -> None:
    parser.add_argument(
        "--drawn-on",
        choices=DRAWN_ON,
        default="",
        help=f"whether {what} fit a photo as its EXIF tag turns it, or as it is stored",
    )


def with_reading(arguments: Namespace, task: Task) -> Task:
    """The task, with those of `add_reading`'s options that were given."""
    return replace(
        task,
        levels=tuple(arguments.levels or task.levels),
        drawn_on=getattr(arguments, "drawn_on", None) or task.drawn_on,
        transparent=getattr(arguments, "transparent", None) or task.transparent,
    )


def run_task(arguments: Namespace) -> Task:
    """That of the command's RUN, read as the options say."""
    return with_reading(arguments, Run(arguments.run).settings().task)


def add_root(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--root", type=Path, metavar="DIR", help="where a list's paths start, or its ids' tree"
    )


def add_data(parser: ArgumentParser, optional: bool = False) -> None:
    parser.add_argument(
        "data", type=Path, nargs="?" if optional else None, metavar="DATA", help=DATA_HELP
    )
    parser.add_argument("--labels", type=Path, metavar="DIR", help="DATA's labels, matched by stem")
    add_root(parser)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--val", type=Path, metavar="DATA", help="the validation images")
    group.add_argument(
        "--val-split", type=float, metavar="FRACTION", help="hold out some of DATA for validation"
    )
    parser.add_argument("--val-labels", type=Path, metavar="DIR", help="(default: as --labels)")
    add_reading(parser)


def dataset_from(arguments: Namespace, task: Task) -> Dataset:
    from densegcrf.data.dataset import Dataset, split
    from densegcrf.data.sources import find_pairs

    # Links in the way are followed, since runs in formats 1 and 2 go by their paths.
    source = arguments.data.parent.resolve() / arguments.data.name
    labels, root = (path and path.resolve() for path in (arguments.labels, arguments.root))
    training = find_pairs(source, labels, root)
    validation = training[:0]
    if arguments.val_split is not None:
        training, validation = split(training, arguments.val_split)
    elif arguments.val:
        validation = find_pairs(arguments.val, arguments.val_labels or labels, root, "val")
    return Dataset.checked(with_reading(arguments, task), training, validation)


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--gpu",
        type=int,
        nargs="?",
        const=0,
        metavar="INDEX",
        help="the GPU to use, or -1 for the CPU (default: the first GPU, if Caffe has one)",
    )
    parser.add_argument(
        "--plain", action="store_true", help="use only stock layers, not the fast CPU ones"
    )


def device_from(arguments: Namespace) -> Device:
    device = Device.choose(arguments.gpu, arguments.plain)
    print(f"Device: {device.name}" + f", on rank {TEAM.rank}" * (TEAM.size > 1), file=sys.stderr)
    return device


def add_trust(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trust", action="store_true", help="let the model have layers that run code or use files"
    )


def add_postprocessing(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--refine",
        action="store_true",
        help="sharpen the scores along the photo's edges, with any settings from `tune --refine`",
    )
    group.add_argument(
        "--dense-crf",
        action="store_true",
        help="post-process with the dense CRF, as `tune` set it or else with DeepLab's settings",
    )
