"""Reads boxes from a CSV file, or from PASCAL VOC's XML files."""

from __future__ import annotations

import re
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
    "photo width": "imagewidth imgwidth originalwidth width",
    "photo height": "imageheight imgheight originalheight height",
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
        error: Why the box can't be read, if it can't.
    """

    where: str
    images: tuple[str, ...]
    name: str = ""
    corners: tuple[float, ...] | None = None
    size: tuple[float, ...] | None = None
    error: str = ""


def read_annotations(path: Path) -> list[Annotation]:
    """`path` is a CSV file, an XML file, or a folder of XML files."""
    found: list[Annotation] = []
    if not path.exists():
        raise InputError(f"{path} doesn't exist. Check the path.")
    if path.is_dir():
        try:
            files = images.in_folder(path, (".xml",), images.SUFFIXES)
        except InputError:
            raise InputError(f"{path} holds no XML files. Name their folder, or a CSV.") from None
    else:
        files = [path]
    for file in files:
        if file.stat().st_size > text.MAX_BYTES:
            raise InputError(f"{file} is over {text.MAX_BYTES >> 20} MB. Check the path.")
        found += (_read_xml if file.suffix.lower() == ".xml" else _read_csv)(file)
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


def _coordinates(cells: Sequence[str | None], thousands: str = ",") -> tuple[float, ...]:
    numbers = _numbers(cells, thousands)
    if any(numbers) and max(map(abs, numbers)) <= 1:
        raise InputError("the box seems to be in fractions of the image. Give it in pixels.")
    return numbers


def _class_name(cell: str | None) -> str:
    if not (name := " ".join((cell or "").split())):
        raise InputError("the class is empty. Name it.")
    return name


def _read_xml(path: Path) -> Iterator[Annotation]:
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError("it holds no <annotation>")
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        message = f"can't read it as XML: {error}. Export it as PASCAL VOC."
        yield Annotation(str(path), (path.stem,), error=message)
        return
    # Files are often renamed after they are annotated, so the name inside comes second.
    names = path.stem, root.findtext("{*}filename", "").strip()
    try:
        size = _numbers([root.findtext(f"{{*}}size/{{*}}{side}") for side in ("width", "height")])
    except InputError:
        size = (0, 0)
    photo = Annotation(str(path), names, size=size if all(size) else None)
    objects = root.findall("{*}object")
    if not objects:
        boxed = root.find(".//{*}bndbox") is not None
        yield photo._replace(error="its boxes are in no <object>. Export it as PASCAL VOC." * boxed)
    for number, item in enumerate(objects, 1):
        photo = photo._replace(where=f"{path}, object {number}")
        try:
            name = _class_name(item.findtext("{*}name"))
            for box in item.findall("{*}bndbox") or [item]:
                tags = ("xmin", "ymin", "xmax", "ymax")
                xa, ya, xb, yb = _coordinates([box.findtext(f"{{*}}{tag}") for tag in tags])
                # VOC counts from 1, and includes both ends.
                corners = min(xa, xb) - 1, min(ya, yb) - 1, max(xa, xb), max(ya, yb)
                yield photo._replace(name=name, corners=corners)
        except InputError as error:
            yield photo._replace(error=str(error))


def _read_csv(path: Path) -> Iterator[Annotation]:
    separator, table = text.read_table(path, ",;\t|")
    start, columns = _header(path, [cells for _, cells in table[:100]])
    titles = table[start][1]
    for number, cells in table[start + 1 :]:
        where, short = f"{path}, line {number}", len(cells) <= max(columns.values())
        if not any(cells) or cells == titles or (short and cells[0].startswith("#")):
            continue
        try:
            if short:
                raise InputError("it has too few cells. Check for a stray quote or line break.")
            if any(cells[len(titles) :]):
                raise InputError(
                    f"it has more cells than the header. Quote any with {separator!r}."
                )
            row = {column: cells[index] for column, index in columns.items()}
            yield _annotation(where, row, ",." if separator == ";" else ",")
        except InputError as error:
            # The cells may have shifted or run together, so any file's name may be the photo's.
            parts = separator.join(cells).split(separator)
            names = [part.strip() for part in parts if part.lower().endswith(images.SUFFIXES)]
            own = cells[columns["image"] :][:1]
            yield Annotation(where, (*own, *names, *parts[:1] * short), error=str(error))


def _header(path: Path, rows: list[list[str]]) -> tuple[int, dict[str, int]]:
    """Which of the rows is the header, and each known column's index."""
    for index, titles in enumerate(rows):
        columns = dict(_columns(list(map(text.plain, titles))))
        far = {"x2", "y2"} <= set(columns) or {"width", "height"} <= set(columns)
        if {"image", "x1", "y1"} <= set(columns) and far:
            return index, columns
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
    x1, y1, x2, y2 = _coordinates(cells, thousands)
    corners = (x1, y1, x2, y2) if by_corners else (x1, y1, x1 + x2, y1 + y2)
    size = _size(row, "photo ", thousands)
    if by_corners and not size and (size := _size(row, "", thousands)):
        # Beside two corners, a width and a height are the photo's, unless they are the box's.
        size = None if abs(size[0] - abs(x2 - x1)) + abs(size[1] - abs(y2 - y1)) <= 2 else size
    name = _class_name(row.get("class", _UNNAMED))
    return Annotation(where, (row["image"],), name, corners, size)


def _size(row: dict[str, str], prefix: str, thousands: str) -> tuple[float, ...] | None:
    size = _numbers([row.get(prefix + side) or "0" for side in ("width", "height")], thousands)
    return size if all(size) else None
