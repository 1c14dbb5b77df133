"""One static HTML page of a segmenter's scores, with the images where it does best and worst."""

from __future__ import annotations

import base64
import io
import os
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from densegcrf import atomic, ownership
from densegcrf.data.lists import Pair
from densegcrf.evaluation.tables import score_notes, score_table
from densegcrf.inference.scores import Method
from densegcrf.inference.segmenter import AnySegmenter

_SHOWN = 4
_THUMBNAIL = (320, 320)


class About(NamedTuple):
    """The model's name, its recipe, and a picture of its training."""

    name: str
    recipe: Mapping[str, object] = {}
    curves: Path | None = None


def write(
    path: Path,
    segmenter: AnySegmenter,
    pairs: Sequence[Pair],
    scores: dict[str, Any],
    rows: Mapping[Method, NDArray[np.float64]],
    about: About,
) -> None:
    """`scores` is the set's `summary`, and `rows` has what each method measured. The last method
    is the segmenter's own, and one before it is its unary stream."""
    task, kind = segmenter.task, segmenter.task.kind
    each = np.array([kind.headline(own) for own in rows.values()])

    def example(index: int) -> tuple[str, list[tuple[str, str]]]:
        image, truth = pairs[index].read(task)
        result, figures = segmenter(image), [("photo", _thumbnail(image, "jpeg"))]
        figures.append(("truth", _thumbnail(kind.picture(truth), "png")))
        for method, value in zip(rows, each[:, index]):
            name = "unary" if method.unary else scores.get("method", "prediction")
            picture = kind.picture(kind.prediction(method(image, result)), predicted=True)
            figures.append((f"{name}: {kind.show(value)} {kind.title}", _thumbnail(picture, "png")))
        return _readable(pairs[index].image.name), figures

    has_crf = "unary" in scores
    order = np.argsort(each[-1] - has_crf * each[0], kind="stable").tolist()
    count = min(_SHOWN, (len(order) + 1) // 2)
    titles = ("Where the CRF helps most", "Where it does worst") if has_crf else ("Best", "Worst")
    chosen = (order[::-1][:count], order[: min(count, len(order) - count)])
    table, curves = score_table(kind, scores), about.curves
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        name=_readable(about.name),
        table=table,
        notes=score_notes(kind, scores),
        colours=[
            bytes(c).hex()
            for c, name, row in zip(kind.palette, task.classes, table[1:])
            if name == row[0]
        ],
        curves=curves and curves.exists() and _embedded(curves.read_bytes(), "png"),
        sections={title: list(map(example, indices)) for title, indices in zip(titles, chosen)},
        recipe={key: _readable(str(value)) for key, value in about.recipe.items()},
    )
    ownership.check(path, "report")
    path.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_text(path, f"{ownership.REPORT}\n{page}\n")


def _thumbnail(values: NDArray[np.uint8], kind: str) -> str:
    image, stream = Image.fromarray(values), io.BytesIO()
    image.thumbnail(_THUMBNAIL)
    image.save(stream, kind)
    return _embedded(stream.getvalue(), kind)


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _readable(file_name: str) -> str:
    return os.fsencode(file_name).decode(errors="replace")
