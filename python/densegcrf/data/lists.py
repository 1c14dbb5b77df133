"""Lists of `image label` lines."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np
from numpy.typing import NDArray

from densegcrf.data import images
from densegcrf.data.text import read_lines
from densegcrf.errors import InputError
from densegcrf.tasks import Task

_SUFFIX = f"""(?:{"|".join(map(re.escape, images.LABEL_SUFFIXES))})"""
# A path ends at its suffix, so it may hold spaces. Double quotes end it wherever they say.
_FIELD = re.compile(
    rf"""[\s,;]*(?:"((?:[^"]|"")+{_SUFFIX})"|["']?(.+?{_SUFFIX})["']?)(?=[\s,;]|$)""", re.IGNORECASE
)
_MAX_LINE = 8192


class Pair(NamedTuple):
    image: Path
    labels: Path

    def read(self, task: Task) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        photo = images.read_photo(self.image)
        truth = task.kind.read(self.labels, photo)
        return images.rgb(photo.colours, task.levels), truth


def read_list(path: Path, root: Path | None = None) -> list[Pair]:
    """The list's pairs. Relative paths start at `root`, or else at the list's folder."""
    pairs = []
    for number, line in read_lines(path):
        fields = split_paths(line)
        if len(fields) != 2:
            raise InputError(
                f"{path}, line {number}: expected an image's path and then its labels' path, but "
                f"found {line[:200]!r}. Correct the line, or start it with # to skip it."
            )
        pairs.append(Pair(*(locate(field, root or path.parent) for field in fields)))
    if not pairs:
        raise InputError(f"{path} lists no images. Write one `image label` pair per line.")
    return pairs


def list_text(pairs: Sequence[Pair]) -> str:
    """With absolute paths, so that the list can be moved."""
    return "".join(" ".join(map(_field, pair)) + "\n" for pair in pairs)


def split_paths(line: str) -> list[str]:
    """The paths on a line, or nothing if it holds anything else."""
    fields, position = [], 0
    while position < len(line):
        match = _FIELD.match(line, position) if len(line) <= _MAX_LINE else None
        if match is None:
            return []
        fields.append(match[1].replace('""', '"') if match[1] else match[2])
        position = match.end()
    return fields


def locate(field: str, folder: Path) -> Path:
    """The file that a list in `folder` means."""
    # File names are taken to be UTF-8 too, whatever the locale.
    name = os.fsdecode(field.replace("\\", "/").encode())
    path = folder.absolute() / name
    # DeepLab's lists put a slash in front of their relative paths.
    below = folder.absolute() / name.lstrip("/")
    return below if below != path and not path.exists() and below.parent.is_dir() else path


def _field(path: Path) -> str:
    text = os.fsencode(path.absolute()).decode(errors="replace")
    if re.search(r"[\\\n\r\ufffd]", text):
        raise InputError(
            f"{str(path)!r} holds a backslash, a line break or bytes that aren't UTF-8, so no list "
            "can name it. Rename it."
        )
    plain = not re.search(r"""[\s,;"']""", text)
    return text if plain else '"' + text.replace('"', '""') + '"'
