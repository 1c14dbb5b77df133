"""Scores as tables and sentences."""

from __future__ import annotations

from typing import Any, Sequence

from tabulate import tabulate

from densegcrf.tasks.kind import Kind

_BASELINES = {"unary": "the unary stream", "control": "the control"}


def score_table(kind: Kind, scores: dict[str, Any]) -> list[list[str]]:
    """A header, then a row for each class and for the means."""
    columns = {name: scores[name] for name in _BASELINES if name in scores}
    columns[scores.get("method", kind.column)] = scores
    table = [[f"{scores['images']} images", *columns]]
    for line in zip(*map(kind.lines, columns.values())):
        table.append([line[0][0], *("-" if v is None else kind.show(v) for _, v in line)])
    return table


def score_notes(kind: Kind, scores: dict[str, Any]) -> list[str]:
    notes = [
        f"Gain in {kind.title} over {words}: {format_gain(kind, scores[name]['gain'])}."
        for name, words in _BASELINES.items()
        if name in scores
    ]
    remarks = {
        "In brackets is the 95% bootstrap interval over images.": notes,
        "Every column is post-processed with the dense CRF.": scores.get("dense_crf"),
        "Every column is sharpened with refine.": scores.get("refine"),
        "{} of these images were trained on.": scores.get("seen"),
        "{} label files have no prediction, and were not scored.": scores.get("unscored"),
    }
    return notes + [remark.format(value) for remark, value in remarks.items() if value]


def format_scores(kind: Kind, scores: dict[str, Any]) -> str:
    return "\n".join([format_table(score_table(kind, scores)), *score_notes(kind, scores)])


def format_gain(kind: Kind, gain: dict[str, Any]) -> str:
    value, low, high = (kind.show(part, "+") for part in (gain["value"], *gain["interval"]))
    return f"{value} ({low} to {high})"


def format_table(table: Sequence[Sequence[str]]) -> str:
    sides = ["left", *["right"] * (len(table[0]) - 1)]
    return str(tabulate(table, tablefmt="plain", colalign=sides, disable_numparse=True))
