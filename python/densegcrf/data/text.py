"""Reads the text files that users write, and lists things for them."""

from __future__ import annotations

import csv
import json
import re
from pathlib import Path
from typing import Any, Iterable, TypeVar

import msgspec

from densegcrf.errors import InputError

T = TypeVar("T")
MAX_BYTES = 256 << 20
_EMPTY = ",;\t "  # A spreadsheet saves an empty cell as its separator.


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Each line that is neither blank nor a comment, stripped, with its number."""
    return [(number, line.strip().strip(_EMPTY)) for number, line in _lines(path, "#")]


def read_table(
    path: Path, separators: str, comment: str = "$"
) -> tuple[str, list[tuple[int, list[str]]]]:
    """The separator of a CSV file, and the number and cells of each line.

    A line that starts with the pattern `comment` is left out. A stray quote spoils no other line.
    """
    lines = _lines(path, comment)
    bare = [re.sub(r'"[^"]*"', "", line).strip() for _, line in lines[:1000]]

    def evidence(mark: str) -> tuple[int, bool, int]:
        """Semicolons are used where commas are within the cells."""
        return sum(mark in line for line in bare), mark == ";", "".join(bare).count(mark)

    mark = max(separators, key=evidence) if set(separators) & set("".join(bare)) else ","
    rows = (
        (number, next(csv.reader([line[:100_000]], delimiter=mark, skipinitialspace=True)))
        for number, line in lines
    )
    return mark, [(number, [cell.strip() for cell in cells]) for number, cells in rows]


def plain(name: str) -> str:
    """A title or a name, without case or punctuation."""
    return re.sub(r"[\W_]", "", name).lower()


def some(items: Iterable[object], shown: int = 20) -> str:
    """The first of the items, each on a new line."""
    lines = list(map(str, items))
    more = [f"and {len(lines) - shown} more."] * (len(lines) > shown)
    return "\n  ".join(["", *lines[:shown], *more])


def read(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is over {MAX_BYTES >> 20} MB. Check that it's the right file."
            )
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"{path} doesn't exist. Check the path.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def read_json(path: Path, shape: type[T], remedy: str, upgrade: Any = lambda value: value) -> T:
    """The file's value, which must have this type once it has been through `upgrade`."""
    text = read(path)
    try:
        return msgspec.convert(upgrade(json.loads(text)), shape, strict=False)
    except (ValueError, TypeError, KeyError, AttributeError, msgspec.ValidationError) as error:
        raise InputError(f"can't read {path} ({type(error).__name__}: {error}). {remedy}") from None


def _lines(path: Path, comment: str) -> list[tuple[int, str]]:
    return [
        (number, line)
        for number, line in enumerate(read(path).split("\n"), 1)
        if not re.match(f"$|{comment}", line.strip().strip(_EMPTY))
    ]
