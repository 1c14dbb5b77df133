"""Scores any segmenter on labelled images."""

from __future__ import annotations

import time
from typing import Any, Iterator, NamedTuple, Sequence

import numpy as np
from tqdm import tqdm

from densegcrf.data.lists import Pair
from densegcrf.errors import InputError
from densegcrf.inference.postprocess import Postprocess
from densegcrf.inference.scores import Method, Scores
from densegcrf.inference.segmenter import AnySegmenter
from densegcrf.tasks.kind import Kind, Pixels, Rows


class Measured(NamedTuple):
    """A metric's row for each image, and the mean time of the net and the method."""

    rows: Rows
    seconds: float


def measure(
    segmenter: AnySegmenter, pairs: Sequence[Pair], methods: Sequence[Method] = (Method(),)
) -> list[Measured]:
    kind, seconds = segmenter.task.kind, np.zeros(len(methods))
    rows: list[list[Rows]] = [[] for _ in methods]
    for image, truth, scores, elapsed in _scored(segmenter, pairs):
        for index, method in enumerate(methods):
            started = time.perf_counter()
            prediction = kind.prediction(method(image, scores))
            seconds[index] += elapsed + time.perf_counter() - started
            rows[index].append(kind.row(truth, prediction))
    return [Measured(np.array(own), total / len(pairs)) for own, total in zip(rows, seconds)]


def headline(segmenter: AnySegmenter, pairs: Sequence[Pair]) -> float:
    return float(segmenter.task.kind.headline(measure(segmenter, pairs)[0].rows.mean(0)))


def summary(kind: Kind, rows: Rows, **baselines: Rows) -> dict[str, Any]:
    """The set's scores. Under each baseline's name are its own, and the "gain" over it."""
    scores = {**kind.scores(rows), "images": len(rows)}
    for name, baseline in baselines.items():
        scores[name] = {**kind.scores(baseline), "gain": gain(kind, rows, baseline)}
    return scores


def gain(kind: Kind, rows: Rows, baseline: Rows) -> dict[str, Any]:
    """How far one method is ahead of another on the same images, with a 95% bootstrap interval."""
    from scipy.stats import bootstrap

    def lead(drawn: Any) -> Any:
        weights = np.array(
            [np.bincount(each, minlength=len(rows)) for each in np.atleast_2d(drawn)]
        )
        weights = weights.reshape(*drawn.shape[:-1], -1) / drawn.shape[-1]
        return kind.headline(weights @ rows) - kind.headline(weights @ baseline)

    images = np.arange(len(rows)).repeat(1 + (len(rows) == 1))  # SciPy needs two.
    options = {"n_resamples": 2000, "batch": 100, "method": "percentile", "random_state": 0}
    result = bootstrap([images], lambda drawn, axis: lead(drawn), vectorized=True, **options)
    return {"value": float(lead(images)), "interval": list(map(float, result.confidence_interval))}


def tune(
    segmenter: AnySegmenter, pairs: Sequence[Pair], unary: bool, family: type[Postprocess]
) -> tuple[Postprocess, list[float]]:
    """The best post-processing, and the scores without any, with the defaults, and with that."""
    kind, items, known = segmenter.task.kind, list(_scored(segmenter, pairs)), {}
    with tqdm(desc="tuning", unit=" settings", leave=False, disable=None) as progress:

        def score(settings: Postprocess | None) -> float:
            method = Method(unary, settings)
            rows = [kind.row(truth, kind.prediction(method(x, y))) for x, truth, y, _ in items]
            progress.update()
            known[settings] = float(kind.headline(np.mean(rows, axis=0)))
            return known[settings]

        score(None)
        best = family.tuned(score)
    return best, [known[None], known[family()], known[best]]


def spread(pairs: Sequence[Pair], count: int) -> list[Pair]:
    """At most `count` of them, from all along the list."""
    count = min(max(1, count), len(pairs))
    return [pairs[index * len(pairs) // count] for index in range(count)]


def _scored(
    segmenter: AnySegmenter, pairs: Sequence[Pair]
) -> Iterator[tuple[Pixels, Pixels, Scores, float]]:
    """Each photo, its labels, its scores, and the seconds that they took."""
    for pair in tqdm(pairs, "evaluating", leave=False, disable=None):
        image, truth = pair.read(segmenter.task)
        started = time.perf_counter()
        try:
            scores = segmenter(image)
        except InputError as error:
            raise InputError(f"{pair.image}: {error}") from None
        yield image, truth, scores, time.perf_counter() - started
