"""A net's first weights: pretrained ones for both backbones, and a small start for the CRF."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any, Iterable

import numpy as np
from numpy.typing import NDArray

from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, resnet, timm
from densegcrf.nets.caffemodel import Weights
from densegcrf.nets.parameters import owners
from densegcrf.nets.streams import EMBEDDINGS, PAIRWISE_SUFFIX
from densegcrf.recipes import BACKBONES, DEEPLAB, Backbone, Conventions, Recipe
from densegcrf.runs.settings import Settings

log = logging.getLogger(__name__)
# The norm of the pairwise matrix over lambda, before training. At zero the embeddings have no
# gradient, and near 1 they wreck the unary scores.
START_STIFFNESS = 0.1


def read(source: str, backbone: Backbone) -> Weights | None:
    """None for a random start."""
    if source == "random":
        return None
    if source.lower().endswith(".caffemodel"):
        return caffemodel.read(Path(source))
    return timm.read(source, backbone)


def conventions_without_weights(recipe: Recipe) -> Conventions:
    """The nets with bottlenecks are DeepLab's. Random filters expect inputs of about unit size."""
    if not BACKBONES[recipe.backbone].bottleneck:
        return Conventions(early_dilation=recipe.weights == "random")
    return Conventions(early_stride=True) if recipe.weights == "random" else DEEPLAB


def fill_backbones(net: Any, backbone: Backbone, weights: Weights | None) -> None:
    """Fills every backbone layer of both streams, or refuses."""
    params = net.params
    if weights is None:
        _prepare_random(params, backbone)
        return
    weights = _without_biases(weights, backbone)
    names = [name for unit in resnet.units(backbone) for name in unit.names]
    pairwise = [name for name in names if name + PAIRWISE_SUFFIX in params]
    unary = [name for name in names if name in params]
    caffemodel.fill(net, weights, unary)
    caffemodel.fill(net, weights, pairwise, PAIRWISE_SUFFIX)
    log.info(
        f"Loaded all {len(unary)} unary and {len(pairwise)} pairwise backbone layers "
        f"from {weights.source}."
    )


def fill_unary(net: Any, stream: Any, settings: Settings, weights: Weights) -> None:
    """Fills the layers of the unary `stream`, classifier included, or refuses."""
    if f"{settings.task.head}_c{len(settings.task.head_rates)}" in weights.layers:
        raise InputError(f"{weights.source} has a larger classifier than this task. Use --weights.")
    names = [layer.name for layer in owners(stream.layer, net.params)]
    caffemodel.fill(net, _without_biases(weights, BACKBONES[settings.recipe.backbone]), names)
    log.info(f"Loaded all {len(names)} unary layers from {weights.source}.")


def keep_body(net: Any, trained: Weights, settings: Settings) -> None:
    """Fills every layer but the two streams' last with a trained net's weights, if they fit."""
    fitting = [
        name
        for name, blobs in net.params.items()
        if not name.startswith((settings.task.head, EMBEDDINGS))
        and [tuple(blob.shape) for blob in blobs] == [a.shape for a in trained.layers.get(name, ())]
    ]
    caffemodel.fill(net, trained, fitting)


def keep_heads(
    net: Any, trained: Weights, settings: Settings, labels: dict[int, int] | None, same_crf: bool
) -> None:
    """Keeps what a trained classifier and CRF know of each class. `labels` gives the class's old
    label; without it, the classes are the old ones if they are as many."""
    task, recipe, params = settings.task, settings.recipe, net.params
    count = len(task.classes)
    old_count = len(trained.layers.get(f"{task.head}_c0", [()])[0])
    if labels is None:
        labels = {label: label for label in range(count * (count == old_count))}
    new, old, kept = list(labels), list(labels.values()), []
    heads = {f"{task.head}_c{index}": 1 for index in range(len(task.head_rates))}
    if recipe.crf_kind and same_crf:
        heads[EMBEDDINGS] = recipe.crf_kind.label_axes
    for name, axes in heads.items():
        for blob, array in zip(params[name], trained.layers.get(name, ())):
            rest, fits = array.shape[1:], blob.num * old_count**axes == len(array) * count**axes
            if fits and blob.data.shape[1:] == rest and (new or not axes):
                rows = np.moveaxis(blob.data.reshape(-1, *[count] * axes, *rest), 0, -1)
                before = np.moveaxis(array.reshape(-1, *[old_count] * axes, *rest), 0, -1)
                rows[np.ix_(*[new] * axes)] = before[np.ix_(*[old] * axes)]
                kept.append(name)
    fates = [
        f"{title} {'is kept' if name in kept else 'starts anew'}"
        for title, name in (("classifier", f"{task.head}_c0"), ("CRF", EMBEDDINGS))
        if name in params
    ]
    some = f", for the {len(new)} of {count} classes that it had" * (
        bool(kept) and len(new) < count
    )
    log.info(f"Of {trained.source}, the {' and the '.join(fates)}{some}.")


def _without_biases(weights: Weights, backbone: Backbone) -> Weights:
    """Moves a convolution's bias, as the original ResNet-50's conv1 has, into its BatchNorm."""
    layers = dict(weights.layers)
    for convolution, norm, _ in (unit.names for unit in resnet.units(backbone)):
        if len(layers.get(convolution, ())) == 2 and len(layers.get(norm, ())) == 3:
            (kernel, bias), (mean, variance, count) = layers[convolution], layers[norm]
            if bias.size == mean.size:
                shifted = mean - bias.reshape(mean.shape) * count.ravel()[0]
                layers.update({convolution: [kernel], norm: [shifted, variance, count]})
    return weights._replace(layers=layers)


def _prepare_random(params: Any, backbone: Backbone) -> None:
    """Caffe's own start for BatchNorm, a variance of zero, would multiply by 316."""
    last_units = {block.branch[-1].names for block in resnet.blocks(backbone)}
    for unit in resnet.units(backbone):
        for suffix in ("", PAIRWISE_SUFFIX):
            _, norm, scale = (params.get(name + suffix) for name in unit.names)
            if norm:
                norm[1].data[...] = norm[2].data[...] = 1
                if backbone.bottleneck and unit.names in last_units:
                    scale[0].data[...] = 1 / sum(backbone.blocks)  # Or each block would double it.


def calibrate_pairwise(net: Any, inputs: Iterable[NDArray[np.float32]], recipe: Recipe) -> None:
    """Scales the pairwise head's random weights so that the CRF starts weak, for any backbone.

    `net` ends in that head.
    """
    kind = recipe.crf_kind
    assert kind
    outputs = (net.forward(data=data[None])[EMBEDDINGS][0].astype(float) for data in inputs)
    norm = np.mean([kind.norm(values, recipe) for values in outputs])
    if not 0 < norm < np.inf:
        raise InputError("the pairwise stream sees nothing. Check the photos, and --weights.")
    net.params[EMBEDDINGS][0].data[...] *= (START_STIFFNESS * recipe.lam / norm) ** (
        1 / kind.degree
    )
