"""Writes what a run needs before its first iteration: settings, prototxts and first weights."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from densegcrf import atomic
from densegcrf.data.dataset import Dataset, digest
from densegcrf.data.lists import list_text
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, loading, prototxts, weights
from densegcrf.nets.caffemodel import Weights
from densegcrf.nets.resnet import caffe
from densegcrf.nets.streams import EMBEDDINGS, Model
from densegcrf.recipes import BACKBONES, Conventions, Recipe
from densegcrf.runtime.devices import Device
from densegcrf.training import budget, snapshots
from densegcrf.training.run import PHASES, Run
from densegcrf.training.settings import Settings

_CALIBRATION_SAMPLES = 8


def generate(
    data: Dataset,
    recipe: Recipe,
    folder: Path,
    phase1: Path | None = None,
    device: Device | None = None,
) -> Run:
    """Writes a run folder that is ready for `train`, or for the stock `caffe train`.

    A run that is already there is left alone, so that edits to its prototxts are kept. Whatever
    can be refused is refused before any file is written, so that the corrected command can use
    the same folder.

    Args:
        phase1: A run folder or a .caffemodel, whose unary stream takes the place of phase 1.
        device: Where it is about to be trained, which it must then fit.
    """
    if len(recipe.class_weights) not in (0, len(data.task.classes)):
        raise InputError(f"give {len(data.task.classes)} class weights, one for each class.")
    run, unary_file = Run(folder), phase1 and _unary_file(phase1, data, recipe)
    settings = Settings(
        data.task,
        _with_weights_named(recipe, phase1),
        digest(data.training),
        hashlib.sha256(unary_file.read_bytes()).hexdigest()[:16] if unary_file else "",
    )
    with run.locked():
        run.check_fits(settings)
        if device:
            _check_budget(run, settings, device)
        if not run.initial_weights.exists():
            start, unary = _read_weights(settings.recipe, phase1, unary_file)
            settings = replace(settings, conventions=_conventions(settings.recipe, start, unary))
            texts = _prototxts(run, settings)
            net = _initial_net(texts[run.deploy_net], settings, data, start, unary)
            texts[run.training_list] = list_text(data.training)
            for path, text in {run.settings_file: settings.to_json(), **texts}.items():
                atomic.write_text(path, text)
            caffemodel.save(net, run.initial_weights)
        run.caffe_output.mkdir(exist_ok=True)
    return run


def generate_prototxts(settings: Settings, folder: Path) -> list[Path]:
    """Writes only the nets and solvers, which read a list called train.txt. Returns their paths."""
    run, recipe = Run(folder), settings.recipe
    start = weights.read(recipe.weights or "random", BACKBONES[recipe.backbone])
    texts = _prototxts(run, replace(settings, conventions=_conventions(recipe, start, None)))
    atomic.write_new(texts)
    run.caffe_output.mkdir(exist_ok=True)
    return list(texts)


def _model(settings: Settings) -> Model:
    return Model(settings.task, settings.recipe, settings.conventions)


def _unary_file(phase1: Path, data: Dataset, recipe: Recipe) -> Path:
    if not phase1.is_dir():
        if not phase1.is_file():
            raise InputError(
                f"{phase1} doesn't exist. Give --phase1 a run folder or a .caffemodel."
            )
        return phase1
    source = Run(phase1)
    theirs = source.settings()
    for name, old, new in (
        ("task", theirs.task, data.task),
        ("backbone", theirs.recipe.backbone, recipe.backbone),
        ("resolutions", theirs.recipe.resolutions, recipe.resolutions),
    ):
        if old != new:
            raise InputError(f"{phase1} has the {name} {old}, not {new}. Use the same.")
    if not source.start(2).exists():
        raise InputError(f"{phase1} hasn't finished phase 1. Run its command again to resume it.")
    return source.start(2)


def _with_weights_named(recipe: Recipe, phase1: Path | None) -> Recipe:
    source = recipe.weights or BACKBONES[recipe.backbone].weights or "random"
    if phase1 and not recipe.weights:
        source = str(Run(phase1).settings().recipe.weights if phase1.is_dir() else phase1)
    if source != "random" and Path(source).is_file():
        source = str(Path(source).resolve())
    return replace(recipe, weights=source)


def _read_weights(
    recipe: Recipe, phase1: Path | None, unary_file: Path | None
) -> tuple[Weights | None, Weights | None]:
    """Those that the backbones start from, and those that stand in for phase 1."""
    unary = caffemodel.read(unary_file) if unary_file else None
    if unary_file and recipe.weights == str(unary_file.resolve()):
        return unary, unary
    return weights.read(str(recipe.weights), BACKBONES[recipe.backbone]), unary


def _conventions(recipe: Recipe, start: Weights | None, unary: Weights | None) -> Conventions:
    if start and unary:
        dilation = unary.conventions.early_dilation  # The pairwise stream can learn either.
        if replace(start.conventions, early_dilation=dilation) != unary.conventions:
            raise InputError(
                f"{start.source} and {unary.source} differ in preprocessing or strides, so they "
                "can't share a net. Leave out --weights."
            )
    known = unary or start
    return known.conventions if known else weights.conventions_without_weights(recipe)


def _check_budget(run: Run, settings: Settings, device: Device) -> None:
    phases = {}
    for phase in settings.phases:
        if not run.weights(phase).exists():
            text = prototxts.train_net(_model(settings), settings.samples(phase))
            left = settings.recipe.iterations[phase - 1] - snapshots.latest_iteration(run, phase)
            phases[phase] = loading.parse_net(text), left
    budget.check(settings.recipe, phases, device)


def _prototxts(run: Run, settings: Settings) -> dict[Path, str]:
    texts = {run.deploy_net: prototxts.deploy_net(_model(settings))}
    for phase in PHASES:
        net = run.train_net(phase)
        texts[net] = prototxts.train_net(_model(settings), settings.samples(phase))
        texts[run.solver(phase)] = prototxts.solver(
            settings.recipe, phase, net.name, run.snapshot_prefix(phase)
        )
    return texts


def _initial_net(
    deploy: str, settings: Settings, data: Dataset, start: Weights | None, unary: Weights | None
) -> Any:
    """Both streams, ready to train. Phase 2 loads phase 1's weights over these."""
    recipe, layers = settings.recipe, loading.parse_net(deploy)
    caffe.set_random_seed(recipe.seed)
    net = loading.plain_net(layers)
    weights.fill_backbones(net, BACKBONES[recipe.backbone], start)
    if unary:
        weights.fill_unary(net, _model(settings), unary)
    if recipe.crf != "none":
        stream = loading.plain_net(loading.unfilled(loading.pruned(layers, [EMBEDDINGS])))
        stream.share_with(net)
        samples = settings.samples(2)
        inputs = (samples.make(data.training, index)[0] for index in range(_CALIBRATION_SAMPLES))
        weights.calibrate_pairwise(stream, inputs, recipe)
    return net
