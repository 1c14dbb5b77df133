"""A new run's nets, solvers and first weights."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from densegcrf.data.dataset import Dataset
from densegcrf.data.samples import Samples
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, deploy, loading, prototxts, weights
from densegcrf.nets.caffemodel import Weights
from densegcrf.nets.costs import Costs
from densegcrf.nets.resnet import caffe
from densegcrf.nets.streams import EMBEDDINGS
from densegcrf.recipes import BACKBONES, Conventions, Recipe
from densegcrf.runs import origins
from densegcrf.runs.engine import Draft, Start
from densegcrf.runs.run import PHASES, TRAINING_LIST, Run
from densegcrf.runs.settings import Settings
from densegcrf.runtime import devices
from densegcrf.training import budget, deployed

_CALIBRATION_SAMPLES = 8


def draft(
    run: Run, settings: Settings, data: Dataset | None, older: Start, device: devices.Device | None
) -> Draft:
    recipe, nets, old = settings.recipe, _nets(settings), older.settings
    budget.check(
        settings, {p: (nets[p], recipe.iterations[p - 1]) for p in settings.phases}, device
    )
    start, unary = _read_weights(recipe, older.unary)
    if (conventions := _conventions(recipe, start, unary)) != settings.conventions:
        settings = replace(settings, conventions=conventions)
        nets = _nets(settings)
    if (trained := unary or start) and trained.definitions:
        crf = not unary and old is not None and old.has_the_crf_of(settings)
        nets = {k: _with_edits(net, trained, settings, crf, older.trust) for k, net in nets.items()}
        Costs.of(nets[0], trained.source, "Use the options that it was trained with.")
    net = data and _initial_net(nets[0], settings, data, start, unary, old)
    gpu = device.gpu is not None if device else devices.is_cuda_build()
    texts = {run.deploy_net: deployed.stamped(nets[0])}
    for phase in PHASES:
        file, prefix = run.train_net(phase), f"{run.caffe_output.name}/phase{phase}"
        texts[file] = prototxts.text(nets[phase])
        texts[run.solver(phase)] = str(prototxts.solver(recipe, phase, file.name, prefix, gpu))
    return Draft(settings, texts, lambda path: caffemodel.save(net, path))


def _samples(settings: Settings, phase: int) -> Samples:
    return Samples.of(TRAINING_LIST, settings.task, settings.recipe, settings.conventions, phase)


def _read_weights(recipe: Recipe, unary_file: Path | None) -> tuple[Weights | None, Weights | None]:
    """Those that the backbones start from, and those that stand in for phase 1."""
    unary = caffemodel.read(unary_file) if unary_file else None
    if unary_file and (recipe.weights == str(unary_file.resolve()) or not recipe.crf_kind):
        return unary, unary
    return weights.read(recipe.weights or "random", BACKBONES[recipe.backbone]), unary


def _conventions(recipe: Recipe, start: Weights | None, unary: Weights | None) -> Conventions:
    if start and unary:
        dilation = unary.conventions.early_dilation  # The pairwise stream can learn either.
        if replace(start.conventions, early_dilation=dilation) != unary.conventions:
            raise InputError(
                f"{start.source} and {unary.source} differ in preprocessing or strides, so they "
                f"can't share a net. Use --weights {unary.source}."
            )
    known = unary or start
    return known.conventions if known else weights.conventions_without_weights(recipe)


def _nets(settings: Settings) -> dict[int, Any]:
    """Each phase's, and under 0 the one that predicts."""
    nets = {phase: prototxts.train_net(settings, _samples(settings, phase)) for phase in PHASES}
    return {0: prototxts.deploy_net(settings), **nets}


def _with_edits(net: Any, trained: Weights, settings: Settings, crf: bool, trust: bool) -> Any:
    """Weights that were trained in an edited net need the same edits."""
    head = settings.task.head
    heads = [layer.name for layer in net.layer if layer.name.startswith(head)]
    has_crf = any(layer.type.endswith("GCRF") for layer in net.layer)
    edited = deploy.with_layers_of(net, trained, "scores" if crf and has_crf else "unary", heads)
    if edited is not net and not trust:
        deploy.check_harmless(deploy.inference_net(edited, 1), trained.source)
    return edited


def _initial_net(
    layers: Any,
    settings: Settings,
    data: Dataset,
    start: Weights | None,
    unary: Weights | None,
    old: Settings | None,
) -> Any:
    """Both streams, ready to train. Phase 2 loads phase 1's weights over these."""
    recipe, classes = settings.recipe, settings.task.classes
    caffe.set_random_seed(recipe.seed)
    net = loading.plain_net(layers)
    weights.fill_backbones(net, BACKBONES[recipe.backbone], start)
    kept = None if unary or not (start and start.definitions) else start
    if unary:
        weights.fill_unary(net, loading.pruned(layers, ["unary"]), settings, unary)
    if kept:
        weights.keep_body(net, kept, settings)
    if recipe.crf_kind:
        stream = loading.plain_net(loading.unfilled(loading.pruned(layers, [EMBEDDINGS])))
        stream.share_with(net)
        samples = _samples(settings, 2)
        inputs = (samples.make(data.training, index)[0] for index in range(_CALIBRATION_SAMPLES))
        weights.calibrate_pairwise(stream, inputs, recipe)
    if kept:
        same_kind = old is None or old.recipe.crf == recipe.crf
        weights.keep_heads(net, kept, settings, origins.kept_labels(old, classes), same_kind)
    return net
