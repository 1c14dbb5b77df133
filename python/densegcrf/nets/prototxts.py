"""The nets and solvers of a run, as prototxt. Paths in them start at the run's folder."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from google.protobuf import text_format

from densegcrf.data.samples import Samples
from densegcrf.nets import caffemodel, streams
from densegcrf.nets.resnet import Top, caffe, layers
from densegcrf.recipes import Recipe
from densegcrf.runs.settings import Settings
from densegcrf.tasks import IGNORE

_LOSSES = {"softmax": ("SoftmaxWithLoss", "InfogainLoss")}  # Without class weights, and with them.


def train_net(settings: Settings, samples: Samples) -> Any:
    """Phase 1 trains the unary stream. Phase 2 freezes it, and trains the pairwise stream.

    The blob "loss" is that of the net's last scores. Wherever the unary stream learns, each of its
    resolutions has a loss as well.
    """
    recipe, net = settings.recipe, caffe.NetSpec()
    options = dataclasses.asdict(samples)
    names = ["data", "label"]
    if recipe.class_weights:
        options["class_weights"] = recipe.class_weights
        names.append("class_weights")
    tops = layers.Python(
        ntop=len(names),
        module="densegcrf.training.data_layer",
        layer="SegmentationData",
        param_str=json.dumps(options),
    )
    for name, top in zip(names, tops):
        net[name] = top

    def loss(scores: Top) -> Top:
        layer = getattr(layers, _LOSSES[settings.task.kind.loss][bool(recipe.class_weights)])
        return layer(scores, *tops[1:], loss_param={"ignore_label": IGNORE})

    has_crf = recipe.joint or (samples.phase == 2 and recipe.crf_kind is not None)
    frozen = has_crf and not recipe.joint
    unary, *single = streams.unary_stream(settings, net, frozen)
    for resolution, scores in zip(recipe.resolutions, () if frozen else single):
        net[f"loss_res{resolution!r}".replace(".", "")] = loss(scores)
    net.loss = loss(streams.crf(settings, net, unary) if has_crf else unary)
    return _named(settings, net)


def deploy_net(settings: Settings) -> Any:
    net, crop = caffe.NetSpec(), settings.recipe.crop
    net.data = layers.Input(shape={"dim": [1, 3, crop, crop]})
    streams.crf(settings, net, streams.unary_stream(settings, net, frozen=False)[0])
    return _named(settings, net)


def solver(recipe: Recipe, phase: int, net_file: str, snapshot_prefix: str, gpu: bool) -> Any:
    iterations = recipe.iterations[phase - 1]
    parameters = caffe.proto.caffe_pb2.SolverParameter(
        net=net_file,
        iter_size=recipe.batch,
        max_iter=iterations,
        base_lr=recipe.rates[phase - 1],
        lr_policy="poly",
        power=0.9,
        momentum=0.9,
        weight_decay=5e-4,
        display=20,
        average_loss=20,
        snapshot=min(iterations, 200 if iterations < 10000 else 2000),
        snapshot_prefix=snapshot_prefix,
        random_seed=recipe.seed,
    )
    if gpu:  # `caffe train` takes the CPU unless the solver, or its --gpu, says otherwise.
        parameters.solver_mode = parameters.GPU
    if recipe.clip:
        # Caffe clips the batch's summed gradient. Without this, the first steps of a small batch
        # ruin the ImageNet features.
        parameters.clip_gradients = recipe.clip * recipe.batch
    return parameters


def _named(settings: Settings, spec: Any) -> Any:
    net = spec.to_proto()
    net.name = caffemodel.net_name(settings.conventions)
    return net


def text(net: Any) -> str:
    """With one layer on each line."""
    title = caffe.proto.caffe_pb2.NetParameter(name=net.name)
    return str(text_format.MessageToString(title)) + layer_lines(net)


def layer_lines(net: Any) -> str:
    return "".join(
        f"layer {{ {text_format.MessageToString(layer, as_one_line=True)} }}\n"
        for layer in net.layer
    )
