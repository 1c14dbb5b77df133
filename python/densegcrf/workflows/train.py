"""The main job: generate a run, train both phases, and score it."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from densegcrf import atomic
from densegcrf.data.lists import check_pairs, read_list
from densegcrf.recipes import Recipe
from densegcrf.tasks import Task
from densegcrf.training import driver, prepare
from densegcrf.workflows.evaluate import evaluate_run


def train(
    task: Task, recipe: Recipe, source: Path, out: Path, validation: Path | None = None
) -> dict[str, Any] | None:
    """Trains on the list `source`, or resumes. Returns the scores on `validation`, if given."""
    if validation:
        check_pairs(read_list(validation), len(task.classes))
    run = prepare.generate(task, recipe, source, out)
    print(
        "The stock caffe binary gives the same weights with:",
        *run.stock_commands(),
        sep="\n  ",
        file=sys.stderr,
    )
    driver.train(run)
    if validation is None:
        return None
    scores = evaluate_run(run.folder, validation)
    atomic.write_text(run.scores_file, json.dumps(scores, indent=2) + "\n")
    return scores
