"""The nets and solvers of a run, as prototxt. Paths in them start at the run's folder."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from google.protobuf import text_format

from densegcrf.data.samples import Samples
from densegcrf.nets.resnet import caffe, layers
from densegcrf.nets.streams import dense_gcrf, pairwise_stream, unary_stream
from densegcrf.recipes import Recipe
from densegcrf.tasks import IGNORE, Task


def train_net(task: Task, recipe: Recipe, samples: Samples) -> str:
    """Phase 1 trains the unary stream. Phase 2 freezes it, and trains the pairwise stream."""
    net = caffe.NetSpec()
    net.data, net.label = layers.Python(
        ntop=2,
        module="densegcrf.training.data_layer",
        layer="SegmentationData",
        param_str=json.dumps(dataclasses.asdict(samples)),
    )
    scores = unary_stream(net, net.data, task, recipe, frozen=samples.phase == 2)
    if samples.phase == 2:
        scores = dense_gcrf(net, scores, pairwise_stream(net, net.data, task, recipe), recipe)
    net.loss = layers.SoftmaxWithLoss(scores, net.label, loss_param={"ignore_label": IGNORE})
    return _one_layer_per_line(net)


def deploy_net(task: Task, recipe: Recipe) -> str:
    net = caffe.NetSpec()
    net.data = layers.Input(shape={"dim": [1, 3, recipe.crop, recipe.crop]})
    unary = unary_stream(net, net.data, task, recipe, frozen=True)
    dense_gcrf(net, unary, pairwise_stream(net, net.data, task, recipe), recipe)
    return _one_layer_per_line(net)


def solver(recipe: Recipe, phase: int, net_file: str, snapshot_prefix: str) -> str:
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
        # Caffe clips the batch's summed gradient. Without this, the first steps of a small batch
        # ruin the ImageNet features.
        clip_gradients=5 * recipe.batch,
        display=20,
        average_loss=20,
        snapshot=min(iterations, 200),
        snapshot_prefix=snapshot_prefix,
        random_seed=recipe.seed,
    )
    return str(text_format.MessageToString(parameters))


def _one_layer_per_line(net: Any) -> str:
    return "".join(
        f"layer {{ {text_format.MessageToString(layer, as_one_line=True)} }}\n"
        for layer in net.to_proto().layer
    )
