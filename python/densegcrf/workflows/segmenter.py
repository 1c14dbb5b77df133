"""A trained run, loaded to label images."""

from __future__ import annotations

from pathlib import Path

from densegcrf.inference.postprocess import DenseCRF
from densegcrf.inference.scores import Method
from densegcrf.inference.tiles import TiledSegmenter
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.tasks import Task
from densegcrf.workflows.engines import engine_on


class Segmenter(TiledSegmenter):
    """Called on an RGB image, it gives both streams' scores.

    Args:
        folder: A run, or an export of one.
        unary: Run only the unary stream, whose scores then stand for the CRF's too.
        weights: One of the run's files of weights, in place of its last.
        trust: Allow layers that can write files or run code.
        task: The run's, with another way of reading files.
    """

    def __init__(
        self,
        folder: Path | str,
        device: Device | None = None,
        unary: bool = False,
        weights: Path | None = None,
        trust: bool = False,
        task: Task | None = None,
    ) -> None:
        self.run = Run(folder)
        self.settings = self.run.settings()
        network = engine_on(device).load(self.run, unary, weights, trust)
        super().__init__(network, task or self.settings.task, self.settings.recipe.size_step)

    def method(self, unary: bool = False, dense_crf: bool = False) -> Method:
        """With the run's tuned settings for the dense CRF, if it has any."""
        path, scores = self.run.dense_crf_file, "unary" if unary else "crf"
        return Method(unary, DenseCRF.read(path, scores) if dense_crf else None)
