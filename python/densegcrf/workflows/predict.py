"""Labels image files with a trained run."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from densegcrf.data.images import by_stem
from densegcrf.data.sources import find_images
from densegcrf.errors import InputError
from densegcrf.inference.files import Outputs, check_targets, label_files, write_archive
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.runtime.team import TEAM
from densegcrf.tasks import Task
from densegcrf.workflows.segmenter import Segmenter


def predict(
    run: Path | str,
    inputs: Sequence[Path | str],
    out: Path | str,
    unary: bool = False,
    *,
    dense_crf: bool = False,
    refine: bool = False,
    outputs: Outputs | None = None,
    root: Path | None = None,
    device: Device | None = None,
    trust: bool = False,
    task: Task | None = None,
) -> int:
    """Writes each image's results in `out`, and returns the number of images.

    `inputs` are image files, folders of them, or lists of ids or paths. One bad image doesn't stop
    the others: the error comes at the end. No file is replaced unless it is an earlier prediction.
    """
    out, outputs, task = Path(out), outputs or Outputs(), task or Run(run).settings().task
    files = by_stem([file for path in inputs for file in find_images(Path(path), root)])
    check_targets(files, out, task, outputs)
    TEAM.collect(None)  # No rank writes until all have checked.
    segmenter = Segmenter(run, device, unary, trust=trust, task=task)
    own = dict([*files.items()][TEAM.rank :: TEAM.size])
    method = segmenter.method(unary, dense_crf, refine)
    failed = label_files(segmenter, own, out, method, outputs, progress=not TEAM.rank)
    failed = [failure for some in TEAM.collect(failed) for failure in some]
    if failed and not TEAM.rank:
        title = f"{len(failed)} of {len(files)} images were not labelled:"
        raise InputError("\n  ".join([title, *failed]))
    if outputs.archive and not TEAM.rank:
        write_archive(out, list(files), outputs.archive)
    return len(files)
