"""Lists of `image label` lines."""

from __future__ import annotations

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Sequence

import numpy as np
from tqdm import tqdm

from densegcrf.data import images
from densegcrf.errors import InputError
from densegcrf.tasks import IGNORE

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A path ends at its suffix, so it may hold spaces.
_PATH = rf"""[\s,;]*["']?(.+?(?:{"|".join(map(re.escape, images.SUFFIXES))}))["']?(?=[\s,;]|$)"""
_FIELD = re.compile(_PATH, re.IGNORECASE)
_MAX_LINE = 8192


class Pair(NamedTuple):
    image: Path
    labels: Path

    def read(self, class_count: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        image, labels = images.read_image(self.image), images.read_labels(self.labels, class_count)
        images.check_same_size(self.image, image, self.labels, labels)
        return image, labels


def read_list(path: Path) -> list[Pair]:
    """The list's pairs. Relative paths start at the list's folder."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"the list {path} doesn't exist. Check the path.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save the list as UTF-8.")
    folder = path.absolute().parent
    pairs = []
    for number, line in enumerate(text.split("\n"), start=1):
        line = line.strip().strip(",;")
        if not line or line.startswith("#"):
            continue
        fields = _split(line)
        if len(fields) != 2:
            raise InputError(
                f"{path}, line {number}: expected an image's path and then its labels' path, but "
                f"found {line[:200]!r}. Correct the line, or start it with # to skip it."
            )
        # File names are taken to be UTF-8 too, whatever the locale.
        names = (os.fsdecode(field.replace("\\", "/").encode()) for field in fields)
        pairs.append(Pair(*(folder / name for name in names)))
    if not pairs:
        raise InputError(f"{path} lists no images. Write one `image label` pair per line.")
    return pairs


def _split(line: str) -> list[str]:
    """The paths on a line, or nothing if it holds anything else."""
    fields, position = [], 0
    while position < len(line):
        match = _FIELD.match(line, position) if len(line) <= _MAX_LINE else None
        if match is None:
            return []
        fields.append(match[1])
        position = match.end()
    return fields


def check_pairs(pairs: Sequence[Pair], class_count: int) -> None:
    """Reads every file, so that a bad one is named now and not hours into training."""

    def inspect(pair: Pair) -> NDArray[np.bool_] | InputError:
        try:
            return np.bincount(pair.read(class_count)[1].ravel(), minlength=256) > 0
        except InputError as error:
            return error

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(
            tqdm(pool.map(inspect, pairs), "checking", len(pairs), leave=False, disable=None)
        )
    errors = [str(result) for result in results if isinstance(result, InputError)]
    if errors:
        shown = "\n  ".join(errors[:10] + ["..."] * (len(errors) > 10))
        raise InputError(f"{len(errors)} of {len(pairs)} pairs can't be used:\n  {shown}")
    if np.any(np.array(results), axis=0)[:IGNORE].sum() < 2:
        raise InputError(
            f"the labels hold fewer than two classes, since {IGNORE} means 'ignore'. If they are "
            "masks of 0 and 255, save them with 0 and 1."
        )
