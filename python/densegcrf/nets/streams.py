"""The unary stream, the pairwise stream (resnet-pw), and the CRF that joins them."""

from __future__ import annotations

from typing import Any

from densegcrf.nets.resnet import Geometry, Stream, Top, layers
from densegcrf.recipes import BACKBONES, Recipe
from densegcrf.tasks import Task

PAIRWISE_SUFFIX = "_pw"
EMBEDDINGS = "embeddings" + PAIRWISE_SUFFIX


def unary_stream(net: Any, data: Top, task: Task, recipe: Recipe, frozen: bool) -> Top:
    """Ends in the blob "unary", the sum of the classifier's convolutions."""
    stream = Stream(net, frozen=frozen)
    features = stream.backbone(data, BACKBONES[recipe.backbone])
    scores = [
        stream.head(
            f"{task.head}_c{index}", features, Geometry(len(task.classes), 3, 1, dilation), 10
        )
        for index, dilation in enumerate(task.head_rates)
    ]
    # Eltwise refuses a single bottom; a Split of one just gives the blob its name.
    return stream.add("unary", (layers.Eltwise if len(scores) > 1 else layers.Split)(*scores))


def pairwise_stream(net: Any, data: Top, task: Task, recipe: Recipe) -> Top:
    stream = Stream(net, PAIRWISE_SUFFIX)
    features = stream.backbone(data, BACKBONES[recipe.backbone], recipe.pairwise_cut)
    stride = 2 if recipe.pairwise_cut == "res2a" else 1  # res2 is at stride 4.
    geometry = Geometry(recipe.dimension * len(task.classes), 1, stride)
    # The gradient sums over all pixels, so the classifier's tenfold rate would be far too high.
    return stream.head("embeddings", features, geometry, rate=1)


def dense_gcrf(net: Any, unary: Top, embeddings: Top, recipe: Recipe) -> Top:
    """Ends in the blob "scores"."""
    options = f"lambda: {float(recipe.lam)!r}"
    net["scores"] = layers.DenseGCRF(
        unary, embeddings, name="crf", python_param={"param_str": options}
    )
    return net["scores"]
