"""Plots a run's loss and validation score."""

from __future__ import annotations

import numpy as np

from densegcrf import atomic
from densegcrf.runs import logs
from densegcrf.runs.run import Run


def plot(run: Run, control: Run | None = None) -> None:
    """Writes the run's curves.png from its logs."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3), layout="constrained")
    losses, scores = figure.subplots(1, 2, sharex=True, subplot_kw={"xlabel": "iteration"})
    start, sources = len(logs.read(run.log(1))), [run, run, control]
    lines = zip(filter(None, sources), (1, 2, 2), ("phase 1", "phase 2", "control"))
    for index, (source, phase, label) in enumerate(lines):
        offset, style = start * (phase - 1), {"color": f"C{index}", "label": label}
        loss = np.array(logs.read(source.log(phase)))
        if len(loss):
            # Means over at most 40 stretches, since single batches are too noisy to show a trend.
            means = np.array([part.mean(0) for part in np.array_split(loss, min(40, len(loss)))])
            losses.plot(offset + means[:, 0], means[:, 1], marker="." * (len(loss) < 5), **style)
        score = np.array(logs.read(source.validation_log(phase)))
        if len(score):
            scores.plot(offset + score[:, 0], score[:, 1], marker="o", **style)
    losses.set_title("training loss")
    scores.set_title(f"{run.settings().task.kind.title} on a sample of the validation images")
    if losses.lines:
        losses.legend()
    scores.set_visible(bool(scores.lines))
    with atomic.replacing(run.curves) as partial:
        figure.savefig(partial, dpi=100, format="png")
