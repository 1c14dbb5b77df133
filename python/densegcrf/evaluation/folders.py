"""Scores any folder of predictions, and formats scores. This needs no Caffe."""

from __future__ import annotations

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np
from tqdm import tqdm

from densegcrf.data import images
from densegcrf.data.labels import SUFFIXES, check_counts, count, read_labels, read_map
from densegcrf.data.text import some
from densegcrf.errors import InputError
from densegcrf.metrics import IoU, Saliency, metric_for
from densegcrf.tasks import Task

if TYPE_CHECKING:
    from densegcrf.metrics import Rows

MAPS = "maps"  # Where `predict` puts saliency maps.
BASELINES = {"unary": "the unary stream", "control": "the control"}
_BESIDE = (MAPS, "overlays", "coupling", "probabilities", "results.tgz")  # Its other outputs.
_log = logging.getLogger(__name__)


def evaluate_folders(task: Task, predictions: Path, labels: Path) -> dict[str, Any]:
    """Scores each prediction against the labels of the same stem.

    The labels' folder may hold more, such as the training set's; "unscored" counts those.
    """
    saliency = task.coding == "mask"
    predicted = images.by_stem(images.in_folder(predictions, SUFFIXES, _BESIDE))
    if saliency and (predictions / MAPS).is_dir() and images.is_prediction(min(predicted.values())):
        return evaluate_folders(task, predictions / MAPS, labels)
    truths = images.by_stem(images.in_folder(labels, SUFFIXES))
    metric, counts, guesses = metric_for(task), {}, {}

    def row(path: Path) -> Rows:
        if path.stem not in truths:
            raise InputError(f"{labels} has no labels for {path}. Add them, or move that file.")
        truth = read_labels(truths[path.stem], task)
        prediction = read_map(path) if saliency else read_labels(path, task)
        images.check_same_size(path, prediction, truths[path.stem], truth)
        counts[truths[path.stem]], guesses[path] = count(truth), count(prediction)
        return metric.row(truth, prediction)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(row, predicted.values())
        rows = list(tqdm(results, "evaluating", len(predicted), leave=False, disable=None))
    for files in (counts,) if saliency else (counts, guesses):
        check_counts(dict(sorted(files.items())), task)
    if saliency and not any(own[1] for own in counts.values()):
        raise InputError(f"no mask in {labels} has an object. Save it as white on black.")
    if spare := sorted(set(truths.values()) - set(counts)):
        _log.warning(f"These label files have no prediction:{some(spare)}")
    return {
        **metric.scores(np.array(rows)),
        "images": len(predicted),
        "unscored": len(truths) - len(predicted),
    }


def score_table(scores: dict[str, Any]) -> list[list[str]]:
    """A header, then a row for each class and for the means. IoU is in percent."""
    metric = _metric_of(scores)
    columns = {name: scores[name] for name in BASELINES if name in scores}
    columns[scores.get("method", "IoU" if metric is IoU else "score")] = scores
    table = [[f"{scores['images']} images", *columns]]
    for line in zip(*map(metric.lines, columns.values())):
        table.append([line[0][0], *("-" if v is None else metric.show(v) for _, v in line)])
    return table


def score_notes(scores: dict[str, Any]) -> list[str]:
    metric = _metric_of(scores)
    notes = [
        f"Gain in {metric.title} over {words}: {format_gain(metric, scores[name]['gain'])}."
        for name, words in BASELINES.items()
        if name in scores
    ]
    if notes:
        notes.append("In brackets is the 95% bootstrap interval over images.")
    if scores.get("dense_crf"):
        notes.append("Every column is post-processed with the dense CRF.")
    if scores.get("seen"):
        notes.append(f"{scores['seen']} of these images were trained on.")
    if scores.get("unscored"):
        notes.append(f"{scores['unscored']} label files have no prediction, and were not scored.")
    return notes


def format_scores(scores: dict[str, Any]) -> str:
    return "\n".join([format_table(score_table(scores)), *score_notes(scores)])


def format_gain(metric: Any, gain: dict[str, Any]) -> str:
    value, low, high = (metric.show(part, "+") for part in (gain["value"], *gain["interval"]))
    return f"{value} ({low} to {high})"


def format_table(table: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table)]
    return "\n".join(
        "   ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in table
    )


def _metric_of(scores: dict[str, Any]) -> type[IoU] | type[Saliency]:
    return IoU if IoU.key in scores else Saliency
