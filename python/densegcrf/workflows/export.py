"""Writes the part of a run that prediction needs, as a folder that can be moved."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from densegcrf import atomic
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, loading, prototxts
from densegcrf.runs.run import Run
from densegcrf.training import deployed

_FILES = ".onnx .pt .pth .safetensors .caffemodel .prototxt .tflite .h5 .pb .zip .tar .gz .tgz"


def export(run: Path | str, out: Path | str, trust: bool = False) -> None:
    """`out` gets deploy.prototxt, weights.caffemodel and settings.json, or nothing at all."""
    source, target = Run(run), Path(out).resolve()
    if target.suffix.lower() in _FILES.split():
        raise InputError(
            f"an export is a folder of Caffe's files, and can't be a {target.suffix} file. Name "
            f"a folder, such as --out {target.stem}."
        )
    if target.is_dir():
        atomic.sweep(target)
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} isn't empty. Delete it, or choose another --out.")
    weights = caffemodel.read(source.final_weights())
    layers, conventions = deployed.predicting_net(source, weights, trust)
    loading.tried(layers, bool, source.deploy_net)
    net = loading.plain_net(loading.unfilled(layers))
    caffemodel.fill(net, weights)
    # Nothing in an export names a folder of this machine, or could resume training.
    settings = source.settings()
    start = Path(str(settings.recipe.weights))
    settings = replace(
        settings,
        recipe=replace(settings.recipe, weights=start.name if start.is_absolute() else str(start)),
        conventions=conventions,
        source_digest="",
        phase1_digest="",
        weights_digest="",
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    # A folder that exists may be someone's current one, so it is filled, not replaced.
    filling = target.exists()
    with atomic.replacing(Run(target).settings_file if filling else target) as partial:
        draft = Run(target if filling else partial)
        draft.folder.mkdir(exist_ok=True)
        caffemodel.save(net, draft.exported_weights)
        atomic.write_text(draft.deploy_net, prototxts.text(layers))
        if source.dense_crf_file.exists():
            shutil.copyfile(source.dense_crf_file, draft.dense_crf_file)
        (partial if filling else draft.settings_file).write_text(settings.to_json(), "utf-8")
