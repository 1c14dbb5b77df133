"""`densegcrf refine`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from densegcrf.cli import options

_SETTINGS = {
    "stride": "the photo's pixels for each of the model's scores, if the masks were enlarged",
    "smoothing": "how far labels spread within one colour",
    "colour": "the step in colour, of 255, that begins to stop them",
    "sharpening": "how much small things are strengthened first",
    "detail": "how much a pixel's own colour counts",
}


def add_refine(parser: ArgumentParser) -> None:
    parser.add_argument(
        "photos", type=Path, nargs="+", metavar="PHOTOS", help="files, folders, or lists of them"
    )
    parser.add_argument(
        "--masks",
        type=Path,
        required=True,
        metavar="DIR",
        help="labels, saliency maps or .npy probabilities, of any size, with the photos' stems",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="gets STEM.png, coded as the mask was, and from probabilities, probabilities/STEM.npy",
    )
    parser.add_argument(
        "--kind",
        choices=("labels", "map"),
        default="",
        help="what the masks' values are (default: judged from each file)",
    )
    options.add_root(parser)
    options.add_drawn_on(parser, "masks")
    for name, summary in _SETTINGS.items():
        parser.add_argument(f"--{name}", type=float, metavar="N", help=summary)


def run_refine(arguments: Namespace) -> None:
    from densegcrf.data.images import by_stem
    from densegcrf.data.sources import find_images
    from densegcrf.inference.mask_files import refine_files

    out, root = arguments.out, arguments.root
    photos = by_stem([file for path in arguments.photos for file in find_images(path, root)])
    given = {name: v for name, v in vars(arguments).items() if name in _SETTINGS and v is not None}
    refine_files(photos, arguments.masks, out, arguments.kind, arguments.drawn_on, **given)
    print(f"Refined {len(photos)} mask{'s' * (len(photos) != 1)} in {out}.")
