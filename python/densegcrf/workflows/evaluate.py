"""Scores a trained run, or any folder of predictions."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tqdm import tqdm

from densegcrf.data import images
from densegcrf.data.lists import read_list
from densegcrf.errors import InputError
from densegcrf.metrics import Confusion
from densegcrf.tasks import Task


def evaluate_run(run: Path, source: Path) -> dict[str, Any]:
    """The G-CRF's scores on a list, with those of its own unary stream under "unary"."""
    from densegcrf.workflows.segmenter import Segmenter  # Only this half of the module needs Caffe.

    pairs = read_list(source)
    segmenter = Segmenter(run)
    task = segmenter.settings.task
    crf, unary = Confusion(task), Confusion(task)
    for pair in tqdm(pairs, "evaluating", leave=False, disable=None):
        image, truth = pair.read(len(task.classes))
        try:
            scores = segmenter(image)
        except InputError as error:
            raise InputError(f"{pair.image}: {error}") from None
        crf.add(truth, scores.labels())
        unary.add(truth, scores.labels(unary=True))
    return {**crf.scores(), "images": len(pairs), "unary": unary.scores()}


def evaluate_folders(task: Task, predictions: Path, labels: Path) -> dict[str, Any]:
    """Scores each prediction against the labels of the same stem.

    The labels' folder may hold more, such as the training set's; "unscored" counts those.
    """
    predicted = images.by_stem(images.in_folder(predictions))
    truths = images.by_stem(images.in_folder(labels))
    confusion = Confusion(task)
    for stem, path in tqdm(predicted.items(), "evaluating", leave=False, disable=None):
        if stem not in truths:
            raise InputError(f"{labels} has no labels for {path}. Add them, or move that file.")
        truth, prediction = (
            images.read_labels(file, len(task.classes)) for file in (truths[stem], path)
        )
        images.check_same_size(path, prediction, truths[stem], truth)
        confusion.add(truth, prediction)
    return {
        **confusion.scores(),
        "images": len(predicted),
        "unscored": len(truths) - len(predicted),
    }


def format_scores(scores: dict[str, Any]) -> str:
    """A table of IoU in percent, with a row for each class."""
    columns = {"IoU": scores}
    if "unary" in scores:
        columns = {"unary": scores["unary"], "dense G-CRF": scores}
    rows = [(f"{scores['images']} images", list(columns))]
    for name in scores["iou"]:
        rows.append((name, [_percent(column["iou"][name]) for column in columns.values()]))
    rows.append(("mIoU", [_percent(column["miou"]) for column in columns.values()]))
    width = max(len(name) for name, _ in rows)
    lines = [name.ljust(width) + "".join(cell.rjust(13) for cell in cells) for name, cells in rows]
    if scores.get("unscored"):
        lines.append(f"{scores['unscored']} label files have no prediction, and were not scored.")
    return "\n".join(lines)


def _percent(score: float | None) -> str:
    return "-" if score is None else f"{100 * score:.2f}"
