"""Writes what a run needs before its first iteration: settings, prototxts and first weights."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from densegcrf import atomic
from densegcrf.data.dataset import Dataset
from densegcrf.data.lists import list_text
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, deploy, loading, prototxts, weights
from densegcrf.nets.caffemodel import Weights
from densegcrf.nets.costs import Costs
from densegcrf.nets.resnet import caffe
from densegcrf.nets.streams import EMBEDDINGS, Model
from densegcrf.recipes import BACKBONES, Conventions, Recipe
from densegcrf.runs import contents, origins
from densegcrf.runs.run import PHASES, Run
from densegcrf.runs.settings import Settings
from densegcrf.runtime.devices import Device, is_cuda_build
from densegcrf.training import budget, deployed, snapshots

_CALIBRATION_SAMPLES = 8


def generate(
    data: Dataset,
    recipe: Recipe,
    folder: Path,
    phase1: Path | None = None,
    device: Device | None = None,
    trust: bool = False,
) -> Run:
    """Writes a run folder that is ready for `train`, or for the stock `caffe train`.

    A run that is already there is left alone, so that edits to its prototxts are kept. Whatever
    can be refused is refused before any file is written, so that the corrected command can use
    the same folder.

    Args:
        phase1: A run folder or a .caffemodel, whose unary stream takes the place of phase 1.
        device: Where it is about to be trained, which it must then fit.
        trust: The model that it starts from may bring layers that run code.
    """
    if len(recipe.class_weights) not in (0, len(data.task.classes)):
        raise InputError(f"give {len(data.task.classes)} class weights, one for each class.")
    run, unary_file = Run(folder), phase1 and origins.unary_file(phase1, data, recipe)
    if phase1 and not recipe.weights and run.settings_file.exists():
        recipe = replace(recipe, weights=run.settings().recipe.weights)
    else:
        recipe = origins.with_weights_named(recipe, phase1, unary_file)
    settings = Settings(
        data.task,
        recipe,
        phase1_digest=origins.digest(unary_file),
        weights_digest=origins.digest(recipe.weights),
        saturation=recipe.saturation,
    )
    with run.locked():
        run.check_fits(settings)
        if run.initial_weights.exists():
            _resume(run, data, device)
        else:
            _start(run, settings, data, unary_file, device, trust)
        run.caffe_output.mkdir(exist_ok=True)
    return run


def generate_prototxts(settings: Settings, folder: Path) -> list[Path]:
    """Writes only the nets and solvers, which read a list called train.txt. Returns their paths."""
    run, recipe = Run(folder), settings.recipe
    source = origins.with_weights_named(recipe, None, None).weights if recipe.weights else "random"
    start = weights.read(str(source), BACKBONES[recipe.backbone])
    conventions = _conventions(recipe, start, None)
    settings = replace(settings, conventions=conventions, saturation=recipe.saturation)
    nets = _nets(settings)
    budget.check(settings, {2: (nets[2], 0)}, None)
    texts = _texts(run, settings, nets, is_cuda_build())
    atomic.write_new(texts)
    run.caffe_output.mkdir(exist_ok=True)
    return list(texts)


def _resume(run: Run, data: Dataset, device: Device | None) -> None:
    pairs, phases = contents.in_trained_order(run, data), {}
    for phase, net in deployed.check_edits(run).items():
        total = loading.read_solver(run.solver(phase)).max_iter
        phases[phase] = net, total - snapshots.latest_iteration(run, phase)
    budget.check(run.settings(), phases, device, edited_in=run.folder)
    if run.training_list.exists():  # The files may have moved.
        atomic.write_text(run.training_list, list_text(pairs))


def _start(
    run: Run,
    settings: Settings,
    data: Dataset,
    unary_file: Path | None,
    device: Device | None,
    trust: bool,
) -> None:
    recipe = settings.recipe
    sized = _nets(settings)
    budget.check(
        settings, {p: (sized[p], recipe.iterations[p - 1]) for p in settings.phases}, device
    )
    start, unary = _read_weights(recipe, unary_file)
    settings = replace(settings, conventions=_conventions(recipe, start, unary))
    nets, trained = _nets(settings), unary or start
    origin = origins.run_of(unary_file or recipe.weights)
    old = origin.settings() if origin else None
    if trained and trained.definitions:
        same_crf = not unary and old is not None and old.has_the_crf_of(settings)
        nets = {
            key: _with_edits(net, trained, settings, same_crf, trust) for key, net in nets.items()
        }
        Costs.of(nets[0], trained.source, "Use the options that it was trained with.")
    net = _initial_net(nets[0], settings, data, start, unary, old)
    texts = _texts(run, settings, nets, device.gpu is not None if device else is_cuda_build())
    texts[run.training_list] = list_text(data.training)
    for path, text in {run.settings_file: settings.to_json(), **texts}.items():
        atomic.write_text(path, text)
    contents.record(run, data, contents.seen_by(origin, data.contents) if origin else ())
    caffemodel.save(net, run.initial_weights)


def _model(settings: Settings) -> Model:
    return Model(settings.task, settings.recipe, settings.conventions, settings.saturation)


def _read_weights(recipe: Recipe, unary_file: Path | None) -> tuple[Weights | None, Weights | None]:
    """Those that the backbones start from, and those that stand in for phase 1."""
    unary = caffemodel.read(unary_file) if unary_file else None
    if unary_file and (recipe.weights == str(unary_file.resolve()) or recipe.crf == "none"):
        return unary, unary
    return weights.read(str(recipe.weights), BACKBONES[recipe.backbone]), unary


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
    model = _model(settings)
    nets = {phase: prototxts.train_net(model, settings.samples(phase)) for phase in PHASES}
    return {0: prototxts.deploy_net(model), **nets}


def _with_edits(net: Any, trained: Weights, settings: Settings, crf: bool, trust: bool) -> Any:
    """Weights that were trained in an edited net need the same edits."""
    head = settings.task.head
    heads = [layer.name for layer in net.layer if layer.name.startswith(head)]
    has_crf = any(layer.type.endswith("GCRF") for layer in net.layer)
    edited = deploy.with_layers_of(net, trained, "scores" if crf and has_crf else "unary", heads)
    if edited is not net and not trust:
        deploy.check_harmless(deploy.inference_net(edited, 1), trained.source)
    return edited


def _texts(run: Run, settings: Settings, nets: dict[int, Any], gpu: bool) -> dict[Path, str]:
    texts = {run.deploy_net: deployed.stamped(nets[0])}
    for phase in PHASES:
        net = run.train_net(phase)
        texts[net] = prototxts.text(nets[phase])
        texts[run.solver(phase)] = prototxts.solver(
            settings.recipe, phase, net.name, f"{run.caffe_output.name}/phase{phase}", gpu
        )
    return texts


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
        weights.fill_unary(net, loading.pruned(layers, ["unary"]), _model(settings), unary)
    if kept:
        weights.keep_body(net, kept, _model(settings))
    if recipe.crf != "none":
        stream = loading.plain_net(loading.unfilled(loading.pruned(layers, [EMBEDDINGS])))
        stream.share_with(net)
        samples = settings.samples(2)
        inputs = (samples.make(data.training, index)[0] for index in range(_CALIBRATION_SAMPLES))
        weights.calibrate_pairwise(stream, inputs, recipe)
    if kept:
        same_kind = old is None or old.recipe.crf == recipe.crf
        weights.keep_heads(
            net, kept, _model(settings), origins.kept_labels(old, classes), same_kind
        )
    return net
