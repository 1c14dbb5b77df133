"""Scores a trained run on labelled images."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, NamedTuple, Sequence

import numpy as np
from tqdm import tqdm

from densegcrf.data.dataset import contents_of
from densegcrf.data.lists import Pair
from densegcrf.errors import InputError
from densegcrf.evaluation import report
from densegcrf.inference import postprocess
from densegcrf.inference.scores import Method, Scores, saliency_map
from densegcrf.metrics import gain, metric_for
from densegcrf.recipes import CRFS
from densegcrf.runs import contents
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.tasks import Task
from densegcrf.workflows.segmenter import Segmenter

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from densegcrf.metrics import Rows

CONTROL = "control"  # The folder of a run's control, inside the run's own.


class Scored(NamedTuple):
    image: NDArray[np.uint8]
    truth: NDArray[np.uint8]
    scores: Scores
    seconds: float


class Measured(NamedTuple):
    """A metric's row for each image, and the mean time of the net and the method."""

    rows: Rows
    seconds: float


def evaluate_run(
    run: Path | str,
    pairs: Sequence[Pair],
    *,
    dense_crf: bool = False,
    device: Device | None = None,
    report_file: Path | None = None,
    trust: bool = False,
    task: Task | None = None,
) -> dict[str, Any]:
    """The run's scores. Its own unary stream's are under "unary", and if it has a finished
    control, that one's are under "control". Each of those has the run's "gain" over it."""
    control = Run(Path(run, CONTROL))
    seen = contents.count_seen(Run(run), contents_of(pairs, task or Run(run).settings().task))
    baselines = {}
    if control.finished(2):
        segmenter = Segmenter(control.folder, device, trust=trust, task=task)
        method = Method(
            True, postprocess.DenseCRF.read(Run(run).dense_crf_file, "unary") if dense_crf else None
        )
        baselines[CONTROL] = measure(segmenter, pairs, [method])[0].rows
        del segmenter
    segmenter = Segmenter(run, device, trust=trust, task=task)
    metric, crf = metric_for(segmenter.task), segmenter.settings.recipe.crf
    methods = [segmenter.method(unary, dense_crf) for unary in (False, True)]
    rows, unary = (result.rows for result in measure(segmenter, pairs, methods))
    if crf != "none":
        baselines["unary"] = unary
    scores = {**metric.scores(rows), "images": len(pairs), "method": CRFS[crf]}
    for name, baseline in baselines.items():
        scores[name] = {**metric.scores(baseline), "gain": gain(metric, rows, baseline)}
    scores.update(
        {key: value for key, value in (("dense_crf", dense_crf), ("seen", seen)) if value}
    )
    if report_file:
        each = np.c_[metric.headline(unary), metric.headline(rows)]
        report.write(report_file, segmenter, scores, pairs, each, methods)
    return scores


def tune_dense_crf(
    segmenter: Segmenter, pairs: Sequence[Pair], count: int, unary: bool = False
) -> tuple[postprocess.DenseCRF, list[float]]:
    """Tunes the post-processing on `count` of the images, and stores it in the run.

    Also returns their scores without it, with the defaults, and with the result.
    """
    task, metric = segmenter.task, metric_for(segmenter.task)
    contents_of(spread(pairs, count), task)
    items = list(_scored(segmenter, spread(pairs, count)))
    known = {}
    with tqdm(desc="tuning", unit=" settings", leave=False, disable=None) as progress:

        def score(settings: postprocess.DenseCRF | None) -> float:
            rows = [_row(task, Method(unary, settings), item) for item in items]
            progress.update()
            known[settings] = float(metric.headline(np.mean(rows, axis=0)))
            return known[settings]

        score(None)
        best = postprocess.tuned(score)
    best.write(segmenter.run.dense_crf_file, "unary" if unary else "crf")
    return best, [known[None], known[postprocess.DenseCRF()], known[best]]


def measure(
    segmenter: Segmenter, pairs: Sequence[Pair], methods: Sequence[Method]
) -> list[Measured]:
    rows: list[list[Rows]] = [[] for _ in methods]
    seconds = np.zeros(len(methods))
    for item in _scored(segmenter, pairs):
        for index, method in enumerate(methods):
            started = time.perf_counter()
            prediction = _prediction(segmenter.task, method, item)
            seconds[index] += item.seconds + time.perf_counter() - started
            rows[index].append(metric_for(segmenter.task).row(item.truth, prediction))
    return [Measured(np.array(own), total / len(pairs)) for own, total in zip(rows, seconds)]


def spread(pairs: Sequence[Pair], count: int) -> list[Pair]:
    """At most `count` of them, from all along the list."""
    count = max(1, min(count, len(pairs)))
    return [pairs[index * len(pairs) // count] for index in range(count)]


def _scored(segmenter: Segmenter, pairs: Sequence[Pair]) -> Iterator[Scored]:
    for pair in tqdm(pairs, "evaluating", leave=False, disable=None):
        image, truth = pair.read(segmenter.task)
        started = time.perf_counter()
        try:
            scores = segmenter(image)
        except InputError as error:
            raise InputError(f"{pair.image}: {error}") from None
        yield Scored(image, truth, scores, time.perf_counter() - started)


def _prediction(task: Task, method: Method, item: Scored) -> NDArray[np.uint8]:
    if task.coding == "mask":
        return saliency_map(method.probabilities(item.image, item.scores))
    return method.labels(item.image, item.scores)


def _row(task: Task, method: Method, item: Scored) -> Rows:
    return metric_for(task).row(item.truth, _prediction(task, method, item))
