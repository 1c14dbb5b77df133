"""Writes the part of a run that prediction needs, as a folder that can be moved."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from densegcrf import atomic, ownership
from densegcrf.errors import InputError
from densegcrf.inference.postprocess import DenseCRF
from densegcrf.inference.refinement import Refinement
from densegcrf.runs.run import Run
from densegcrf.runs.settings import Settings
from densegcrf.runtime.devices import CPU
from densegcrf.workflows.engines import engine_on

_FILES = ".onnx .pt .pth .safetensors .caffemodel .prototxt .tflite .h5 .pb .zip .tar .gz .tgz"


def export(run: Path | str, out: Path | str, trust: bool = False) -> None:
    """`out` gets deploy.prototxt, weights.caffemodel and settings.json, or nothing at all."""
    source, target = Run(run), Path(out).resolve()
    if target.suffix.lower() in _FILES.split():
        raise InputError(
            f"an export is a folder of Caffe's files, and can't be a {target.suffix} file. Name "
            f"a folder, such as --out {target.stem}."
        )
    ownership.check(target)
    source.final_weights()
    target.parent.mkdir(parents=True, exist_ok=True)
    # A folder that exists may be someone's current one, so it is filled, not replaced.
    filling = target.exists()
    with atomic.replacing(Run(target).settings_file if filling else target) as partial:
        draft = Run(target if filling else partial)
        draft.folder.mkdir(exist_ok=True)
        settings = engine_on(CPU).export(source, draft, trust)
        for name in (DenseCRF.FILE, Refinement.FILE):
            if (source.folder / name).exists():
                shutil.copyfile(source.folder / name, draft.folder / name)
        # Nothing in an export names a folder of this machine, or could resume training.
        start = Path(str(settings.recipe.weights))
        recipe = replace(settings.recipe, weights=start.name if start.is_absolute() else str(start))
        settings = Settings(
            settings.task, recipe, conventions=settings.conventions, saturation=settings.saturation
        )
        (partial if filling else draft.settings_file).write_text(settings.to_json(), "utf-8")
