"""Writes what a run needs before its first iteration: settings, prototxts and first weights."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from densegcrf import atomic
from densegcrf.data.lists import check_pairs
from densegcrf.errors import InputError
from densegcrf.nets import prototxts, weights
from densegcrf.recipes import BACKBONES, Recipe
from densegcrf.runtime.pycaffe import quiet_caffe
from densegcrf.tasks import Task
from densegcrf.training.run import PHASES, Run
from densegcrf.training.settings import Settings

caffe = quiet_caffe()
_CALIBRATION_SAMPLES = 8


def generate(task: Task, recipe: Recipe, source: Path, folder: Path) -> Run:
    """Writes a run folder that is ready for `train`, or for the stock `caffe train`.

    A run that is already there is left alone, so that edits to its prototxts are kept. Whatever
    can be refused is refused before any file is written, so that the corrected command can use
    the same folder.
    """
    run, settings = Run(folder), Settings.new(task, recipe, source)
    with run.locked():
        run.check_fits(settings)
        if not run.initial_weights.exists():
            check_pairs(settings.samples(1).pairs, len(task.classes))
            texts = _prototxts(run, settings)
            net = _initial_net(texts[run.deploy_net], settings)
            for path, text in {run.settings_file: settings.to_json(), **texts}.items():
                atomic.write_text(path, text)
            with atomic.replacing(run.initial_weights) as partial:
                net.save(str(partial))
        run.caffe_output.mkdir(exist_ok=True)
    return run


def generate_prototxts(task: Task, recipe: Recipe, folder: Path) -> list[Path]:
    """Writes only the nets and solvers, which read a list called train.txt. Returns their paths."""
    run, backbone = Run(folder), BACKBONES[recipe.backbone]
    texts = _prototxts(run, Settings(task, recipe, "train.txt", "", backbone.mean, backbone.std))
    for path, text in texts.items():
        if path.exists() and path.read_bytes() != text.encode():
            raise InputError(f"{path} exists, and differs. Delete it, or choose another --out.")
    run.caffe_output.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        atomic.write_text(path, text)
    return list(texts)


def _prototxts(run: Run, settings: Settings) -> dict[Path, str]:
    task, recipe = settings.task, settings.recipe
    texts = {run.deploy_net: prototxts.deploy_net(task, recipe)}
    for phase in PHASES:
        net = run.train_net(phase)
        texts[net] = prototxts.train_net(task, recipe, settings.samples(phase))
        texts[run.solver(phase)] = prototxts.solver(
            recipe, phase, net.name, run.snapshot_prefix(phase)
        )
    return texts


def _initial_net(deploy: str, settings: Settings) -> Any:
    """Both streams, ready to train. Phase 2 loads phase 1's weights over these."""
    recipe = settings.recipe
    backbone = BACKBONES[recipe.backbone]
    caffe.set_random_seed(recipe.seed)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "deploy.prototxt")
        path.write_text(deploy, encoding="utf-8")
        net = caffe.Net(str(path), caffe.TEST)
    if recipe.weights in (None, "random"):
        weights.neutralise_batch_norm(net, backbone)
    else:
        weights.load_timm(net, backbone, weights.read_timm(str(recipe.weights)))
    samples = settings.samples(2)
    inputs = (samples[index][0] for index in range(_CALIBRATION_SAMPLES))
    weights.calibrate_embeddings(net, inputs, recipe.dimension, recipe.lam)
    return net
