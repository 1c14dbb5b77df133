"""The paper's tables. Each trains several phase 2s on one phase 1, and resumes cell by cell."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from densegcrf import atomic
from densegcrf.data.dataset import Dataset
from densegcrf.errors import InputError
from densegcrf.evaluation import validate
from densegcrf.evaluation.folders import format_gain, format_table
from densegcrf.evaluation.validate import Measured
from densegcrf.inference.postprocess import DenseCRF
from densegcrf.inference.scores import Method
from densegcrf.metrics import gain, metric_for
from densegcrf.recipes import CRFS, Recipe
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.training import prepare
from densegcrf.workflows.segmenter import Segmenter
from densegcrf.workflows.train import fit

log = logging.getLogger(__name__)
_MARKER = ".densegcrf-study"
RESULTS = "results.json"


@dataclass
class Study:
    """A folder with a run for each cell, and the run `unary`, whose phase 1 they share.

    Attributes:
        phase1: A run folder or a .caffemodel, whose unary stream takes the place of phase 1.
        control: Add a row for the unary stream, trained for phase 2's iterations too.
    """

    data: Dataset
    recipe: Recipe
    out: Path
    device: Device
    phase1: Path | None = None
    control: bool = False
    trust: bool = False

    def grid(self, cuts: Sequence[str], dimensions: Sequence[int]) -> dict[str, Any]:
        """Table 1: resnet-pw's depth against the embeddings' dimension."""
        cells = {
            f"{cut}-{size}": dataclasses.replace(self.recipe, pairwise_cut=cut, dimension=size)
            for cut in cuts
            for size in dimensions
        }
        results = self._baselines()
        for name, recipe in cells.items():
            results[name] = self._measured(self._cell(name, recipe))[0]
        return self._summary(results)

    def compare(self, tune: int = 0) -> dict[str, Any]:
        """Table 3: the CRFs side by side. The dense CRF is tuned on `tune` training images."""
        results = self._baselines(dense_crf=True, tune=tune)
        for crf in ("potts", "dense"):
            run = self._cell(crf, dataclasses.replace(self.recipe, crf=crf))
            measured = self._measured(run, dense_crf=crf == "dense", tune=tune)
            results.update(zip((CRFS[crf], f"{CRFS[crf]} + dense CRF"), measured))
        return self._summary(results)

    def _baselines(self, dense_crf: bool = False, tune: int = 0) -> dict[str, Measured]:
        if not self.data.validation:
            raise InputError("a table needs validation images. Give --val or --val-split.")
        if self.out.exists() and any(self.out.iterdir()) and not (self.out / _MARKER).exists():
            raise InputError(f"{self.out} is neither empty nor a study. Choose another --out.")
        self.out.mkdir(parents=True, exist_ok=True)
        (self.out / _MARKER).touch()
        run = prepare.generate(
            self.data,
            self.recipe.control(),
            self.out / "unary",
            self.phase1,
            self.device,
            self.trust,
        )
        fit(run, self.data, self.device, phases=(1, 2) if self.control else (1,))
        results = dict(
            zip(("unary", "unary + dense CRF"), self._measured(run, True, dense_crf, tune))
        )
        if self.control:
            results["control"] = self._measured(run)[0]
        return results

    def _cell(self, name: str, recipe: Recipe) -> Run:
        log.info(f"Cell {name}")
        run = prepare.generate(
            self.data, recipe, self.out / name, self.out / "unary", self.device, True
        )
        fit(run, self.data, self.device)
        return run

    def _measured(
        self, run: Run, unary: bool = False, dense_crf: bool = False, tune: int = 0
    ) -> list[Measured]:
        """Without post-processing, and then with it if asked. The run keeps them for next time."""
        weights = run.start(2) if unary else run.final_weights()
        images = [self.data.contents[pair] for pair in self.data.validation]
        key = json.dumps([images, weights.name, weights.stat().st_mtime, dense_crf, tune])
        path = run.folder / f"measured-{hashlib.sha256(key.encode()).hexdigest()[:12]}.npz"
        if not path.exists():
            segmenter = Segmenter(run.folder, self.device, unary, weights)
            methods = [Method(unary)]
            if dense_crf and tune:
                methods.append(
                    Method(
                        unary,
                        validate.tune_dense_crf(segmenter, self.data.training, tune, unary)[0],
                    )
                )
            elif dense_crf:
                methods.append(Method(unary, DenseCRF()))
            rows, seconds = zip(*validate.measure(segmenter, self.data.validation, methods))
            with atomic.replacing(path) as partial:
                np.savez(partial, rows=rows, seconds=seconds)
        with np.load(path) as stored:
            return list(map(Measured, stored["rows"], stored["seconds"].tolist()))

    def _summary(self, results: dict[str, Measured]) -> dict[str, Any]:
        metric = metric_for(self.data.task)
        summary = {
            name: {
                **metric.scores(rows),
                "seconds": seconds,
                "gains": {
                    baseline: gain(metric, rows, results[baseline].rows)
                    for baseline in ("unary", "control")
                    if baseline in results and name not in ("unary", baseline)
                },
            }
            for name, (rows, seconds) in results.items()
        }
        atomic.write_json(self.out / RESULTS, summary)
        return summary

    def format(self, summary: dict[str, Any]) -> str:
        metric = metric_for(self.data.task)
        baselines = [name for name in ("unary", "control") if name in summary]
        header = [f"{len(self.data.validation)} images", metric.title, "ms per image"]
        table = [header + [f"over {name} (95% interval)" for name in baselines]]
        for name, row in summary.items():
            gains = (row["gains"].get(baseline) for baseline in baselines)
            cells = [metric.show(row[metric.key]), f"{1000 * row['seconds']:.0f}"]
            table.append([name, *cells, *(format_gain(metric, g) if g else "" for g in gains)])
        return format_table(table)

    def format_grid(
        self, summary: dict[str, Any], cuts: Sequence[str], dimensions: Sequence[int]
    ) -> str:
        metric = metric_for(self.data.task)
        table = [[metric.title, *(f"D = {size}" for size in dimensions)]]
        for cut in cuts:
            table.append(
                [cut, *(metric.show(summary[f"{cut}-{size}"][metric.key]) for size in dimensions)]
            )
        return format_table(table)
