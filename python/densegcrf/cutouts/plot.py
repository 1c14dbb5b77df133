"""Plots a search's energy against its lower bound."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from densegcrf import atomic
from densegcrf.cutouts.api import Cutout


def write_plot(path: Path, result: Cutout) -> None:
    """The search's first steps are far larger than its last, so the scale is logarithmic."""
    energies, bounds = np.array(result.history, float).T - result.energy
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(energies, ".-", drawstyle="steps-post", label="least energy so far")
    title = f"Energy {result.energy:,.3f}: {result.verdict}"
    if result.gap is not None:
        axes.plot(bounds, ".-", drawstyle="steps-post", label="lower bound")
    axes.set_yscale("symlog", linthresh=1)
    axes.set(title=title, xlabel="minimum cuts", ylabel="nats above the result")
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic.replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=100)
