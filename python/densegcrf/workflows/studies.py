"""The paper's tables. Each trains several phase 2s on one phase 1, and resumes cell by cell."""

from __future__ import annotations

import hashlib
import json
import logging
from dataclasses import replace
from typing import Any, Mapping, Sequence

import numpy as np

from densegcrf import atomic, ownership
from densegcrf.errors import InputError
from densegcrf.evaluation import validate
from densegcrf.evaluation.tables import format_gain, format_table
from densegcrf.evaluation.validate import Measured
from densegcrf.inference.postprocess import DenseCRF
from densegcrf.inference.scores import Method
from densegcrf.recipes import Recipe
from densegcrf.runs import curves
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.workflows.evaluate import tune_run
from densegcrf.workflows.generate import generate
from densegcrf.workflows.segmenter import Segmenter
from densegcrf.workflows.train import Job, fit

log = logging.getLogger(__name__)
_BASELINES = ("unary", "control")


def grid(job: Job, cuts: Sequence[str], dimensions: Sequence[int]) -> str:
    """Table 1: resnet-pw's depth against the embeddings' dimension."""
    cells = {
        f"{cut}-{size}": replace(job.recipe, pairwise_cut=cut, dimension=size)
        for cut in cuts
        for size in dimensions
    }
    kind, summary = job.data.task.kind, _study(job, cells, None)
    table = [[kind.title, *(f"D = {size}" for size in dimensions)]]
    for cut in cuts:
        table.append([cut, *(kind.show(summary[f"{cut}-{size}"][kind.key]) for size in dimensions)])
    return f"{_formatted(job, summary)}\n\n{format_table(table)}"


def compare(job: Job, tune: int = 0) -> str:
    """Table 3: the CRFs side by side. The dense CRF is tuned on `tune` training images."""
    cells = {crf: replace(job.recipe, crf=crf) for crf in ("potts", "dense")}
    return _formatted(job, _study(job, cells, tune))


def _study(job: Job, cells: Mapping[str, Recipe], tune: int | None) -> dict[str, Any]:
    """Fills a folder with a run for each cell, the run `unary`, and results.json. With `tune`, the
    unary stream and the dense G-CRF are post-processed too."""
    data, out, device, kind = job.data, job.out, job.device or Device.choose(), job.data.task.kind
    if not data.validation:
        raise InputError("a table needs validation images. Give --val or --val-split.")

    def measured(run: Run, name: str, unary: bool, tune: int | None) -> dict[str, Measured]:
        curves.plot(run)
        return dict(zip((name, f"{name} + dense CRF"), _measured(job, run, unary, tune)))

    with ownership.claimed(out, "study"):
        base = generate(data, job.recipe.control(), out / "unary", job.phase1, device, job.trust)
        fit(base, data, device, (1, 2) if job.control else (1,))
        results = measured(base, "unary", True, tune)
        if job.control:
            results.update(measured(base, "control", False, None))
        for name, recipe in cells.items():
            log.info(f"Cell {name}")
            run = generate(data, recipe, out / name, base.folder, device, True)
            fit(run, data, device)
            title = recipe.crf_kind.title if recipe.crf_kind and name == recipe.crf else name
            results.update(measured(run, title, False, tune if name == "dense" else None))
    summary = {
        name: {
            **kind.scores(rows),
            "seconds": seconds,
            "gains": {
                baseline: validate.gain(kind, rows, results[baseline].rows)
                for baseline in _BASELINES
                if baseline in results and name not in ("unary", baseline)
            },
        }
        for name, (rows, seconds) in results.items()
    }
    atomic.write_json(out / "results.json", summary)
    return summary


def _measured(job: Job, run: Run, unary: bool, tune: int | None) -> list[Measured]:
    """Without post-processing, and then with it if asked. The run keeps them for next time."""
    data, weights = job.data, run.start(2) if unary else run.final_weights()
    images = [data.contents[pair] for pair in data.validation]
    key = json.dumps([images, weights.name, weights.stat().st_mtime, tune])
    path = run.folder / f"measured-{hashlib.sha256(key.encode()).hexdigest()[:12]}.npz"
    if not path.exists():
        segmenter, methods = Segmenter(run.folder, job.device, unary, weights), [Method(unary)]
        if tune is not None:
            best = tune_run(segmenter, data.training, tune, unary)[0] if tune else DenseCRF()
            methods.append(Method(unary, best))
        rows, seconds = zip(*validate.measure(segmenter, data.validation, methods))
        with atomic.replacing(path) as partial:
            np.savez(partial, rows=rows, seconds=seconds)
    with np.load(path) as stored:
        return list(map(Measured, stored["rows"], stored["seconds"].tolist()))


def _formatted(job: Job, summary: dict[str, Any]) -> str:
    kind, baselines = job.data.task.kind, [name for name in _BASELINES if name in summary]
    header = [f"{len(job.data.validation)} images", kind.title, "ms per image"]
    table = [header + [f"over {name} (95% interval)" for name in baselines]]
    for name, row in summary.items():
        gains = (row["gains"].get(baseline) for baseline in baselines)
        cells = [kind.show(row[kind.key]), f"{1000 * row['seconds']:.0f}"]
        table.append([name, *cells, *(format_gain(kind, g) if g else "" for g in gains)])
    return format_table(table)
