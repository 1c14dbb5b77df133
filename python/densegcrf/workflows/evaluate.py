"""Scores a trained run on labelled images, or tunes its post-processing on them."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any, Sequence

from densegcrf.data.dataset import contents_of
from densegcrf.data.lists import Pair
from densegcrf.evaluation import report, validate
from densegcrf.inference.postprocess import DenseCRF
from densegcrf.inference.scores import Method
from densegcrf.runs import contents
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.tasks import Task
from densegcrf.workflows.segmenter import Segmenter


def evaluate_run(
    folder: Path | str,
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
    run, baselines = Run(folder), {}
    task, recipe = task or run.settings().task, run.settings().recipe
    seen = contents.count_seen(run, contents_of(pairs, task))
    if Run(run.control).finished(2):
        method = Method(True, DenseCRF.read(run.dense_crf_file, "unary") if dense_crf else None)
        control = Segmenter(run.control, device, trust=trust, task=task)
        baselines["control"] = validate.measure(control, pairs, [method])[0].rows
        del control
    segmenter = Segmenter(folder, device, trust=trust, task=task)
    methods = [segmenter.method(unary, dense_crf) for unary in (True, False)]
    unary, rows = (result.rows for result in validate.measure(segmenter, pairs, methods))
    if recipe.crf_kind:
        baselines["unary"] = unary
    scores = validate.summary(task.kind, rows, **baselines)
    scores["method"] = recipe.crf_kind.title if recipe.crf_kind else "unary"
    scores.update(
        {k: value for k, value in {"dense_crf": dense_crf, "seen": seen}.items() if value}
    )
    if report_file:
        # A report gets passed around, so it holds no folder names.
        facts = {**asdict(recipe), "weights": Path(str(recipe.weights)).name}
        about = report.About(run.folder.name, facts, run.curves)
        report.write(
            report_file, segmenter, pairs, scores, dict(zip(methods, (unary, rows))), about
        )
    return scores


def tune_run(
    segmenter: Segmenter, pairs: Sequence[Pair], count: int, unary: bool = False
) -> tuple[DenseCRF, list[float]]:
    """`validate.tune_dense_crf` on `count` of the images. The run keeps the result."""
    pairs = list(contents_of(validate.spread(pairs, count), segmenter.task))
    best, scores = validate.tune_dense_crf(segmenter, pairs, unary)
    best.write(segmenter.run.dense_crf_file, "unary" if unary else "crf")
    return best, scores
