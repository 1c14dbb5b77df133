"""Class files: a name on each line, and perhaps the raw id or the colour that stands for it."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import NamedTuple

from densegcrf.data.text import plain, read_table
from densegcrf.errors import InputError
from densegcrf.tasks import IGNORE, OTHER, Task

_IGNORED = "ignore"
_BACKGROUNDS = ("background", "bg")
_TITLE = re.compile(r"(class|label|category|)(name|id|)s?(?<=.)|classes|categories")
# A line may start with its colour. One of 3 or 8 digits is then refused, and not skipped.
_COMMENT = r"(?i:#(?![0-9a-f]{6}[ ,;\t]|([0-9a-f]{3}|[0-9a-f]{8}) *[,;\t]))"
_FORMS = "Write `name`, `name, id`, `name, #rrggbb` or `name, red, green, blue`"
log = logging.getLogger(__name__)


class _Row(NamedTuple):
    where: str
    name: str
    coding: str = "indices"
    code: int = OTHER


def read_classes(path: Path) -> Task:
    """Labels are numbered in the order of their names. A name may come again with another code.

    The name `ignore` gives a code whose pixels don't count, and its code `*` means all others.
    """
    table = [
        (f"{path}, line {number}", [cell for cell in cells if cell] or [""])
        for number, cells in read_table(path, ",;\t", _COMMENT)[1]
    ]
    # labelme starts its file with a line that stands for no label.
    if table and (table[0][1] == ["__ignore__"] or _is_header(*table[0], table[1:])):
        del table[0]
    rows = [_row(where, cells) for where, cells in table]
    for index, (where, cells) in enumerate(table):
        if len(cells) < 3 and " ".join(cells) == "0 0 0 Void" and len(rows) > 2:
            log.warning(f"{where}: Void is ignored, as in CamVid. A class is `Void, #000000`.")
            rows[index] = rows[index]._replace(name=_IGNORED)
    names = tuple(dict.fromkeys(row.name for row in rows if row.name.lower() != _IGNORED))
    if not 2 <= len(names) <= IGNORE:
        raise InputError(f"{path} must name 2 to {IGNORE} classes, one a line, not {len(names)}.")
    coding = next(row.coding for row in rows if row.name == names[0])
    for row in rows:
        if row.coding not in (coding, "*") or (row.coding == "*" and coding == "indices"):
            raise InputError(f"{row.where} has another form than {names[0]!r}. {_FORMS} on all.")
    if coding == "indices":
        _check_bare_names(path, rows)
        return Task(names)
    codes: dict[int, int] = {}
    for row in rows:
        label = names.index(row.name) if row.name in names else IGNORE
        if codes.setdefault(row.code, label) != label:
            raise InputError(f"{row.where}: an earlier line gives that code another class.")
    return Task(names, coding=coding, codes=tuple(codes.items()))


def is_background(name: str) -> bool:
    return plain(name) in _BACKGROUNDS


def _is_header(where: str, cells: list[str], below: list[tuple[str, list[str]]]) -> bool:
    titles = list(map(plain, cells))
    if not any(map(_TITLE.fullmatch, titles)) or _code(cells[1:]) or _code(cells[:-1]):
        return False
    if len(cells) == 1:  # "Label" or "name" could be a class, but hardly one before the background.
        return bool(below) and (is_background(below[0][1][0]) or len(below[0][1]) > 1)
    channels = "".join(t[0] for t in titles if t in ("r", "g", "b", "red", "green", "blue", "bgr"))
    if channels not in ("", "rgb"):
        raise InputError(f"{where}: put the colour's columns in the order red, green, blue.")
    return True


def _row(where: str, cells: list[str]) -> _Row:
    spaced = re.fullmatch(r"(#[0-9a-fA-F]{6}|[0-9]+ +[0-9]+ +[0-9]+) +(.+)", cells[0])
    if len(cells) == 1 and spaced:
        cells = list(spaced.groups())
    if len(cells) == 1 and cells[0]:
        return _Row(where, cells[0])
    if cells[0][:1] == "#" and _code(cells[:1]) and _code(cells[1:]):
        raise InputError(f"{where}: is {cells[0]} a colour, or a comment? {_FORMS}, or `# ...`.")
    if cells[0].lower() == _IGNORED and cells[1:] == ["*"]:
        return _Row(where, cells[0], "*")
    for name, rest in ((cells[0], cells[1:]), (cells[-1], cells[:-1])):
        code = _code(rest)
        if code:
            return _Row(where, name, *code)
    raise InputError(f"{where}: can't read {cells}. {_FORMS}, or start the line with # to skip it.")


def _code(cells: list[str]) -> tuple[str, int] | None:
    text = " ".join(cells)
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return "colours", int(text[1:], 16)
    if re.fullmatch(r"[0-9]{1,5}", text) and int(text) < 2**16:
        return "ids", int(text)
    triple = re.fullmatch(r"[(\[]?([0-9]{1,3})[ ,]+([0-9]{1,3})[ ,]+([0-9]{1,3})[)\]]?", text)
    if triple and max(map(int, triple.groups())) < 256:
        return "colours", int.from_bytes(bytes(map(int, triple.groups())), "big")
    return None


def _check_bare_names(path: Path, rows: list[_Row]) -> None:
    """A line's position is its label, so anything that could shift or hide one is refused."""
    names = [row.name for row in rows]
    if _TITLE.fullmatch(plain(names[0])) or (is_background(names[1]) > is_background(names[0])):
        raise InputError(
            f"{rows[0].where}: is {names[0]!r} a title, or class 0? Delete it, or give every line "
            "its id, as in `road, 7`."
        )
    for index, row in enumerate(rows):
        if row.name in names[:index] or plain(row.name) == _IGNORED:
            raise InputError(
                f"{row.where}: without codes, each line is one class, so {row.name!r} can't stand "
                "here. Give every line its id, as in `road, 7`."
            )
    for pattern in (r"([0-9]+)[ :=].*", r".*[ :=]([0-9]+|#[0-9a-fA-F]{6})"):
        found = [re.fullmatch(pattern, name) for name in names]
        numbers = [match[1] for match in found if match]
        if all(found) and numbers != [str(label) for label in range(len(names))]:
            raise InputError(
                f"{path}: is {numbers[0]} in {names[0]!r} part of the name, or its code? Give each "
                "line its code after a comma, as in `road, 7`."
            )
