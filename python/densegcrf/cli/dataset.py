"""`densegcrf dataset`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

_SETS = {
    "voc": (
        "VOC 2012 and SBD, without VOC's validation images",
        {"VOC2012": "VOCdevkit/VOC2012", "SBD": "benchmark_RELEASE/dataset"},
    ),
    "parts": (
        "the people of PASCAL-Part, merged to six parts",
        {"VOC2010": "VOCdevkit/VOC2010", "ANNOTATIONS": "PASCAL-Part's Annotations_Part"},
    ),
    "saliency": (
        "one saliency set for training, and another for validation",
        {
            "TRAINING": "such as MSRA10K's Imgs, with each mask beside its photo",
            "VALIDATION": "such as PASCAL-S, in a folder with images/ and masks/",
        },
    ),
}


def add_dataset(parser: ArgumentParser) -> None:
    sets = parser.add_subparsers(dest="name", metavar="SET", required=True)
    for name, (summary, folders) in _SETS.items():
        command = sets.add_parser(name, help=summary, description=summary)
        for key, (metavar, text) in zip(("first", "second"), folders.items()):
            command.add_argument(key, type=Path, metavar=metavar, help=text)
        command.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the lists")


def run_dataset(arguments: Namespace) -> None:
    from densegcrf import ownership
    from densegcrf.data import paper_sets
    from densegcrf.data.lists import list_text

    sets = getattr(paper_sets, arguments.name)(
        arguments.first.resolve(), arguments.second.resolve()
    )
    ownership.write_new(
        {arguments.out / f"{name}.txt": list_text(pairs) for name, pairs in sets.items()}
    )
    for name, pairs in sets.items():
        print(f"{arguments.out / name}.txt lists {len(pairs)} images.")
