"""Reads boxes from a CSV file, or from PASCAL VOC's XML files."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence
from xml.etree import ElementTree

from densegcrf.data import images, text
from densegcrf.errors import InputError

_UNNAMED = "object"
# The titles that each column may have, in order of preference, without case or punctuation.
_TITLES = {
    "image": "image filename file imagepath filepath path imagename imageid img photo name",
    "class": "class classname label labelname category categoryname name classid categoryid",
    "x1": "x1 xmin left x bboxx",
    "y1": "y1 ymin top y bboxy",
    "x2": "x2 xmax right",
    "y2": "y2 ymax bottom",
    "width": "w bboxwidth width",
    "height": "h bboxheight height",
}
_FORM = "`image,x1,y1,x2,y2,class`"


class Annotation(NamedTuple):
    """One box.

    Attributes:
        where: The file, and the place in it.
        images: Names that the photo may have, the likeliest first.
        name: The class.
        corners: x1, y1, x2 and y2, from 0 and exclusive. None says that the photo has no object.
        size: The photo's width and height when it was annotated, if that is known.
    """

    where: str
    images: tuple[str, ...]
    name: str = ""
    corners: tuple[float, ...] | None = None
    size: tuple[float, ...] | None = None


@dataclass
class Annotations:
    """The boxes that could be read, and a message for each that couldn't."""

    rows: list[Annotation] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def read_annotations(path: Path) -> Annotations:
    """`path` is a CSV file, an XML file, or a folder of XML files."""
    found = Annotations()
    if not path.exists():
        raise InputError(f"{path} doesn't exist. Check the path.")
    if path.is_dir():
        try:
            files = images.in_folder(path, (".xml",))
        except InputError:
            raise InputError(f"{path} holds no XML files. Name their folder, or a CSV.") from None
    else:
        files = [path]
    for file in files:
        if file.stat().st_size > text.MAX_BYTES:
            raise InputError(f"{file} is over {text.MAX_BYTES >> 20} MB. Check the path.")
        (_read_xml if file.suffix.lower() == ".xml" else _read_csv)(file, found)
    return found


def _numbers(cells: Sequence[str | None], thousands: str = ",") -> tuple[float, ...]:
    """Either a point or a comma is a decimal mark, unless it may be the mark for thousands."""
    cells = [(cell or "").strip() for cell in cells]
    for cell in map(str, cells):
        if re.fullmatch(rf"[1-9][0-9]?[{thousands}][0-9]{{3}}", cell):
            raise InputError(f"is {cell} in thousands, or a decimal? Write it as a whole number.")
        if not re.fullmatch(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,2})?", cell):
            shown = repr(cell[:40]) if cell else "an empty value"
            raise InputError(f"{shown} is not a number. Give each coordinate in pixels.")
    return tuple(float(str(cell).replace(",", ".")) for cell in cells)


def _class_name(cell: str | None) -> str:
    if not (name := " ".join((cell or "").split())):
        raise InputError("the class is empty. Name it.")
    return name


def _read_xml(path: Path, found: Annotations) -> None:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        found.errors.append(f"{path}: can't read it as XML: {error}. Export it again.")
        return
    if root.tag.rpartition("}")[2] != "annotation":
        found.errors.append(f"{path}: it holds no <annotation>. Export it as PASCAL VOC.")
        return
    # Files are often renamed after they are annotated, so the name inside comes second.
    names = path.stem, root.findtext("{*}filename", "").strip()
    try:
        size = _numbers([root.findtext(f"{{*}}size/{{*}}{side}") for side in ("width", "height")])
    except InputError:
        size = (0, 0)
    photo = Annotation(str(path), names, size=size if all(size) else None)
    objects = root.findall("{*}object")
    found.rows += [photo] * (not objects)
    for number, item in enumerate(objects, 1):
        where = f"{path}, object {number}"
        try:
            tags = ("xmin", "ymin", "xmax", "ymax")
            xa, ya, xb, yb = _numbers([item.findtext(f"{{*}}bndbox/{{*}}{tag}") for tag in tags])
            # VOC counts from 1, and includes both ends.
            corners = min(xa, xb) - 1, min(ya, yb) - 1, max(xa, xb), max(ya, yb)
            name = _class_name(item.findtext("{*}name"))
            found.rows.append(photo._replace(where=where, name=name, corners=corners))
        except InputError as error:
            found.errors.append(f"{where}: {error}")


def _read_csv(path: Path, found: Annotations) -> None:
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    start, delimiter, titles, columns = _header(path, lines)
    for number, line in enumerate(lines[start:], start + 1):
        where = f"{path}, line {number}"
        try:
            cells = _cells(line, delimiter)
            short = len(cells) <= max(columns.values())
            if not any(cells) or cells == titles or (short and line.startswith("#")):
                continue
            if short:
                raise InputError("it has too few cells. Check for a stray quote or line break.")
            if any(cells[len(titles) :]):
                raise InputError(
                    f"it has more cells than the header. Quote any with {delimiter!r}."
                )
            row = {column: cells[index] for column, index in columns.items()}
            found.rows.append(_annotation(where, row, ",." if delimiter == ";" else ","))
        except InputError as error:
            found.errors.append(f"{where}: {error}")


def _cells(line: str, delimiter: str) -> list[str]:
    """Of one line, so that a stray quote spoils no other."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"can't read the line: {error}. Save the file as CSV in UTF-8.") from None
    return [cell.strip() for cell in cells]


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str], dict[str, int]]:
    """The header's line number, its delimiter, its titles, and each known column's index."""
    for number, line in enumerate(lines[:100], 1):
        for delimiter in ",;\t|":
            titles = _cells(line[:10_000].replace("\0", "?"), delimiter)
            columns = dict(_columns([re.sub(r"[\W_]", "", title).lower() for title in titles]))
            far = {"x2", "y2"} <= set(columns) or {"width", "height"} <= set(columns)
            if {"image", "x1", "y1"} <= set(columns) and far:
                return number, delimiter, titles, columns
    raise InputError(
        f"{path} has no header that names the columns. Start it with a line like {_FORM}, or "
        "`image,x,y,width,height,class`, and save it as CSV in UTF-8."
    )


def _columns(titles: list[str]) -> Iterator[tuple[str, int]]:
    for column, choices in _TITLES.items():
        if title := next((choice for choice in choices.split() if choice in titles), None):
            yield column, titles.index(title)
            titles[titles.index(title)] = ""


def _annotation(where: str, row: dict[str, str], thousands: str) -> Annotation:
    if not row["image"]:
        raise InputError("the image's name is empty. Fill it in.")
    by_corners = "x2" in row and "y2" in row
    cells = [
        row[key] for key in ("x1", "y1", *(("x2", "y2") if by_corners else ("width", "height")))
    ]
    if not any(cells) and not row.get("class"):
        return Annotation(where, (row["image"],))
    x1, y1, x2, y2 = _numbers(cells, thousands)
    corners = (x1, y1, x2, y2) if by_corners else (x1, y1, x1 + x2, y1 + y2)
    return Annotation(where, (row["image"],), _class_name(row.get("class", _UNNAMED)), corners)
