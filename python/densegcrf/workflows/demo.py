"""Trains both phases on drawn scenes, and draws the result."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from densegcrf import ownership
from densegcrf.data import images, scenes
from densegcrf.data.dataset import Dataset
from densegcrf.data.lists import read_list
from densegcrf.recipes import Recipe
from densegcrf.workflows.segmenter import Segmenter
from densegcrf.workflows.train import Job, train

log = logging.getLogger(__name__)
RECIPE = Recipe(
    backbone="tiny",
    pairwise_cut="res3a",
    dimension=16,
    crop=scenes.SIZE,
    batch=2,
    iterations=(400, 1600),
    rates=(5e-3, 3e-3),
    pairwise_rates=(1.0, 1.0),
    scales=(1.0,),
)
PICTURE = "demo.png"
_ROWS = 4


def demo(out: Path) -> dict[str, Any]:
    """Fills `out` with scenes/, the run folder run/, and the picture. Returns the scores."""
    with ownership.claimed(out, "demo"):
        log.info("Drawing scenes")
        training = scenes.write_set(out.resolve() / "scenes", "train", 600, seed=0)
        validation = scenes.write_set(out.resolve() / "scenes", "val", 100, seed=1)
        data = Dataset.checked(scenes.TASK, read_list(training), read_list(validation))
        scores = train(Job(data, RECIPE, out / "run"))
    assert scores is not None
    _draw(out, validation, scores)
    return scores


def _draw(out: Path, validation: Path, scores: dict[str, Any]) -> None:
    """Shows the first validation scenes, not chosen ones."""
    from matplotlib.figure import Figure

    segmenter = Segmenter(out / "run")
    figure = Figure(figsize=(8, 2 * _ROWS + 0.7), layout="constrained")
    figure.suptitle("Shapes of a kind share a class, but only one shows its colour")
    axes = figure.subplots(_ROWS, 4, subplot_kw={"xticks": [], "yticks": []})
    for row, pair in zip(axes, read_list(validation)):
        image, truth = pair.read(scenes.TASK)
        result = segmenter(image)
        row[0].imshow(image)
        for axis, labels in zip(row[1:], (truth, result.labels(unary=True), result.labels())):
            axis.imshow(images.BRIGHT_PALETTE[labels])
    titles = (
        "image",
        "truth",
        f"unary\n{100 * scores['unary']['miou']:.1f} mIoU",
        f"dense G-CRF\n{100 * scores['miou']:.1f} mIoU",
    )
    for axis, title in zip(axes[0], titles):
        axis.set_title(title)
    figure.savefig(out / PICTURE, dpi=100)
