"""The paper's training and validation sets, from the publishers' downloads."""

from __future__ import annotations

from pathlib import Path
from typing import Dict, List

from tqdm import tqdm

from densegcrf.data import matlab
from densegcrf.data.lists import Pair
from densegcrf.data.sources import find_images, find_pairs
from densegcrf.errors import InputError
from densegcrf.tasks import TASKS

Sets = Dict[str, List[Pair]]


def voc(tree: Path, sbd: Path) -> Sets:
    """VOC's training set and all of SBD, less VOC's validation images. VOC's own labels win."""
    train, val = (
        find_pairs(tree / f"ImageSets/Segmentation/{name}.txt") for name in ("train", "val")
    )
    taken = {pair.image.stem for pair in (*train, *val)}
    train += [pair for pair in find_pairs(sbd) if pair.image.stem not in taken]
    return {"train": train, "val": val, "trainval": train + val}


def parts(tree: Path, annotations: Path) -> Sets:
    """The images of VOC 2010's main sets in which a person has parts."""
    sets = {}
    for name in ("train", "val"):
        photos = find_images(tree / f"ImageSets/Main/{name}.txt")
        pairs = [Pair(photo, annotations.absolute() / f"{photo.stem}.mat") for photo in photos]
        sets[name] = [
            pair
            for pair in tqdm(pairs, name, leave=False, disable=None)
            if pair.labels.exists()
            and matlab.read_values(pair.labels, len(TASKS["parts"].classes)).any()
        ]
        if not sets[name]:
            raise InputError(
                f"{annotations} has no person parts for {tree}'s {name} set. Name PASCAL-Part's "
                "Annotations_Part folder."
            )
    return sets


def saliency(training: Path, validation: Path) -> Sets:
    """Such as MSRA-10K and PASCAL-S. Masks are thresholded at 0.5 as they are read."""
    return {"train": find_pairs(training), "val": find_pairs(validation)}
