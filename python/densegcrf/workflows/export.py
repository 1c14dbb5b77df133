"""Writes the part of a run that prediction needs, as a folder that can be moved."""

from __future__ import annotations

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, loading
from densegcrf.training.run import Run


def export(run: Path | str, out: Path | str) -> None:
    """`out` gets deploy.prototxt, weights.caffemodel and settings.json, or nothing at all."""
    source, target = Run(run), Path(out).resolve()
    settings, weights = source.settings(), caffemodel.read(source.final_weights())
    if target.exists() and any(target.iterdir()):
        raise InputError(f"{target} isn't empty. Delete it, or choose another --out.")
    net = loading.plain_net(loading.unfilled(loading.read_net(source.deploy_net)))
    caffemodel.fill(net, weights)
    # Nothing in an export names a folder of this machine, or could resume training.
    recipe = replace(settings.recipe, weights=Path(str(settings.recipe.weights)).name)
    settings = replace(settings, recipe=recipe, source_digest="", phase1_digest="")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        draft = Run(Path(scratch, "export"))
        draft.folder.mkdir()
        draft.settings_file.write_text(settings.to_json(), encoding="utf-8")
        caffemodel.save(net, draft.exported_weights)
        for path in filter(Path.exists, (source.deploy_net, source.dense_crf_file)):
            shutil.copyfile(path, draft.folder / path.name)
        if target.exists():  # It may be someone's current folder, so it is filled, not replaced.
            for path in sorted(draft.folder.iterdir(), key=draft.settings_file.__eq__):
                path.replace(target / path.name)
        else:
            draft.folder.replace(target)
