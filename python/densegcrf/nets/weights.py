"""A net's first weights: pretrained ones for both backbones, and a small start for the CRF."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterable

import numpy as np

from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, resnet, timm
from densegcrf.nets.caffemodel import Weights
from densegcrf.nets.streams import EMBEDDINGS, PAIRWISE_SUFFIX, Model
from densegcrf.recipes import BACKBONES, DEEPLAB, Backbone, Conventions, Recipe

if TYPE_CHECKING:
    from numpy.typing import NDArray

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
    print(
        f"Loaded all {len(unary)} unary and {len(pairwise)} pairwise backbone layers "
        f"from {weights.source}. "
        f"{len(weights.layers) - len(unary or pairwise)} others there weren't used.",
        file=sys.stderr,
    )


def fill_unary(net: Any, model: Model, weights: Weights) -> None:
    """Fills the whole unary stream, classifier included, or refuses."""
    backbone = BACKBONES[model.recipe.backbone]
    names = [name for unit in resnet.units(backbone) for name in unit.names]
    heads = [f"{model.task.head}_c{index}" for index in range(len(model.task.head_rates))]
    if f"{model.task.head}_c{len(heads)}" in weights.layers:
        raise InputError(f"{weights.source} has a larger classifier than this task. Use --weights.")
    caffemodel.fill(net, _without_biases(weights, backbone), names + heads)
    print(f"Loaded all {len(names + heads)} unary layers from {weights.source}.", file=sys.stderr)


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
    norms = []
    for data in inputs:
        values = net.forward(data=data[None])[EMBEDDINGS][0].astype(float)
        if recipe.crf == "dense":
            embeddings = values.reshape(recipe.dimension, -1)
            norms.append(np.linalg.eigvalsh(embeddings @ embeddings.T)[-1])
        else:
            norms.append(2 * abs(values).sum(0).mean())
    scale = START_STIFFNESS * recipe.lam / np.mean(norms)
    net.params[EMBEDDINGS][0].data[...] *= np.sqrt(scale) if recipe.crf == "dense" else scale
