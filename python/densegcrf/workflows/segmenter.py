"""A trained run, loaded to label images."""

from __future__ import annotations

from pathlib import Path

from densegcrf.errors import InputError
from densegcrf.inference.postprocess import DenseCRF
from densegcrf.inference.refinement import Refinement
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

    def method(self, unary: bool = False, dense_crf: bool = False, refine: bool = False) -> Method:
        return method_of(self.run, unary, dense_crf, refine)


def method_of(run: Run, unary: bool, dense_crf: bool, refine: bool) -> Method:
    """With the run's tuned settings for the post-processing, if it has any."""
    if dense_crf and refine:
        raise InputError("the dense CRF and refine are alternatives. Choose one.")
    if not (dense_crf or refine):
        return Method(unary)
    kind = Refinement if refine else DenseCRF
    return Method(unary, kind.read(run.folder / kind.FILE, "unary" if unary else "crf"))
