"""Scores a trained run on labelled images, or tunes its post-processing on them."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any, Sequence

from densegcrf.data.dataset import contents_of
from densegcrf.data.lists import Pair
from densegcrf.evaluation import report, validate
from densegcrf.inference.postprocess import DenseCRF, Postprocess
from densegcrf.runs import contents
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.tasks import Task
from densegcrf.workflows.segmenter import Segmenter, method_of


def evaluate_run(
    folder: Path | str,
    pairs: Sequence[Pair],
    *,
    dense_crf: bool = False,
    refine: bool = False,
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
    methods = [method_of(run, unary, dense_crf, refine) for unary in (True, False)]
    if Run(run.control).finished(2):
        control = Segmenter(run.control, device, trust=trust, task=task)
        baselines["control"] = validate.measure(control, pairs, methods[:1])[0].rows
        del control
    segmenter = Segmenter(folder, device, trust=trust, task=task)
    unary, rows = (result.rows for result in validate.measure(segmenter, pairs, methods))
    if recipe.crf_kind:
        baselines["unary"] = unary
    scores = validate.summary(task.kind, rows, **baselines)
    scores["method"] = recipe.crf_kind.title if recipe.crf_kind else "unary"
    notes = {"dense_crf": dense_crf, "refine": refine, "seen": seen}
    scores.update({name: value for name, value in notes.items() if value})
    if report_file:
        # A report gets passed around, so it holds no folder names.
        facts = {**asdict(recipe), "weights": Path(str(recipe.weights)).name}
        about = report.About(run.folder.name, facts, run.curves)
        report.write(
            report_file, segmenter, pairs, scores, dict(zip(methods, (unary, rows))), about
        )
    return scores


def tune_run(
    segmenter: Segmenter,
    pairs: Sequence[Pair],
    count: int,
    unary: bool = False,
    kind: type[Postprocess] = DenseCRF,
) -> tuple[Postprocess, list[float]]:
    """`validate.tune` on `count` of the images. The run keeps the result."""
    pairs = list(contents_of(validate.spread(pairs, count), segmenter.task))
    best, scores = validate.tune(segmenter, pairs, unary, kind)
    best.write(segmenter.run.folder / kind.FILE, "unary" if unary else "crf")
    return best, scores
