"""One static HTML page that compares a run's CRF with its unary stream."""

from __future__ import annotations

import base64
import dataclasses
import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np
from PIL import Image

from densegcrf import atomic
from densegcrf.data.labels import palette
from densegcrf.data.lists import Pair
from densegcrf.errors import InputError
from densegcrf.evaluation.folders import score_notes, score_table
from densegcrf.inference.scores import Method, saliency_map
from densegcrf.metrics import metric_for
from densegcrf.workflows.segmenter import Segmenter

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SHOWN = 4
_THUMBNAIL = (320, 320)
_START = '<!doctype html>\n<html lang="en"><meta name="generator" content="densegcrf">'
_PAGE = (
    _START
    + """
<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ name }}: densegcrf report</title>
<style>
  body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto;
         padding: 0 1rem; color: #1c1c1c; background: #fff; overflow-wrap: break-word; }
  table { border-collapse: collapse; }
  th, td { padding: .15rem .8rem; border-bottom: 1px solid #ddd; text-align: left; }
  .scores :is(td, th):not(:first-child) { text-align: right; font-variant-numeric: tabular-nums; }
  .scores tr:last-child { font-weight: bold; }
  i { display: inline-block; width: .8em; height: .8em; margin-right: .5em;
      outline: 1px solid #999; }
  img { max-width: 100%; } h3 { margin-bottom: .3rem; font-size: 1em; }
  .row { display: grid; grid-template-columns: repeat(4, 1fr); gap: .4rem; }
  figure { margin: 0; } figcaption { font-size: .85em; color: #555; }
</style>
<h1>{{ name }}</h1>
<table class="scores">
<tr>{% for cell in table[0] %}<th>{{ cell }}</th>{% endfor %}</tr>
{% for row in table[1:] %}<tr><td>
{%- if loop.index0 < colours|length %}<i style="background: #{{ colours[loop.index0] }}"></i>
{%- endif %}
{{- row[0] }}</td>{% for cell in row[1:] %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table>
<p>{% for note in notes %}{{ note }}<br>{% endfor %}</p>
{% if curves %}<h2>Training</h2><img src="{{ curves }}" alt="Loss and validation score">{% endif %}
{% for title, examples in sections.items() if examples %}<h2>{{ title }}</h2>
{% for file, figures in examples %}<h3>{{ file }}</h3><div class="row">
{% for caption, source in figures %}<figure><img src="{{ source }}" alt="{{ caption }}">
<figcaption>{{ caption }}</figcaption></figure>{% endfor %}</div>
{% endfor %}{% endfor %}
<h2>Recipe</h2>
<table>{% for key, value in recipe.items() %}<tr><td>{{ key }}</td><td>{{ value }}</td></tr>
{% endfor %}</table>
</html>
"""
)


def check_target(path: Path) -> None:
    if path.exists() and not path.read_bytes().startswith(_START.encode()):
        raise InputError(f"{path} is not an earlier report. Choose another file.")
    path.parent.mkdir(parents=True, exist_ok=True)


def write(
    path: Path,
    segmenter: Segmenter,
    scores: dict[str, Any],
    pairs: Sequence[Pair],
    each: NDArray[np.float64],
    methods: Sequence[Method],
) -> None:
    """`each` has every image's own score, unary and then CRF; `methods` go the other way."""
    import jinja2

    task, curves = segmenter.task, segmenter.run.curves
    metric, colours = metric_for(task), palette(task)

    def example(index: int) -> tuple[str, list[tuple[str, str]]]:
        image, truth = pairs[index].read(task)
        result = segmenter(image)
        if task.coding == "mask":
            maps = [
                255 * truth,
                *(saliency_map(m.probabilities(image, result)) for m in methods[::-1]),
            ]
        else:
            maps = [colours[truth], *(colours[m.labels(image, result)] for m in methods[::-1])]
        unary, crf = (f"{metric.show(value)} {metric.title}" for value in each[index])
        captions = ("photo", "truth", f"unary: {unary}", f"{scores['method']}: {crf}")
        sources = [_thumbnail(image, "jpeg"), *(_thumbnail(values, "png") for values in maps)]
        return _readable(pairs[index].image.name), list(zip(captions, sources))

    has_crf = "unary" in scores
    order = np.argsort(each[:, 1] - has_crf * each[:, 0], kind="stable").tolist()
    count = min(_SHOWN, (len(order) + 1) // 2)
    titles = ("Where the CRF helps most", "Where it does worst") if has_crf else ("Best", "Worst")
    chosen = (order[::-1][:count], order[: min(count, len(order) - count)])
    recipe = dataclasses.asdict(segmenter.settings.recipe)
    page = jinja2.Template(_PAGE, autoescape=True).render(
        name=_readable(segmenter.run.folder.name),
        table=score_table(scores),
        notes=score_notes(scores),
        colours=[]
        if task.coding == "mask"
        else [bytes(c).hex() for c in colours[: len(task.classes)]],
        curves=curves.exists() and _embedded(curves.read_bytes(), "png"),
        sections={title: list(map(example, indices)) for title, indices in zip(titles, chosen)},
        # A report gets passed around, so it holds no folder names.
        recipe={**recipe, "weights": _readable(Path(recipe["weights"]).name)},
    )
    atomic.write_text(path, page)


def _thumbnail(values: NDArray[np.uint8], kind: str) -> str:
    image, stream = Image.fromarray(values), io.BytesIO()
    image.thumbnail(_THUMBNAIL)
    image.save(stream, kind)
    return _embedded(stream.getvalue(), kind)


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _readable(file_name: str) -> str:
    return os.fsencode(file_name).decode(errors="replace")
