"""The unary stream, the pairwise stream (resnet-pw), and the CRF that joins them."""

from __future__ import annotations

from typing import Any

from densegcrf.nets.resnet import Geometry, Stream, Top, caffe, layers
from densegcrf.recipes import BACKBONES, Conventions, Recipe
from densegcrf.runs.settings import Settings

PAIRWISE_SUFFIX = "_pw"
EMBEDDINGS = "embeddings" + PAIRWISE_SUFFIX  # For a sparse CRF, this blob holds its weights.


def unary_stream(settings: Settings, net: Any, frozen: bool) -> list[Top]:
    """The blob "unary", and then each resolution's own scores, if there are several."""
    resolutions = settings.recipe.resolutions
    if len(resolutions) == 1:
        return [_scores(settings, Stream(net, frozen=frozen), net.data, "unary")]
    scores = [_scores(settings, Stream(net, "", frozen, shared=True), net.data, settings.task.head)]
    for resolution in resolutions[1:]:
        stream = Stream(net, f"_res{resolution!r}".replace(".", ""), frozen, shared=True)
        options = {"param_str": f"scale: {resolution!r}"}
        data = stream.add("data", layers.BilinearResize(net.data, python_param=options))
        small = _scores(settings, stream, data, settings.task.head)
        enlarged = layers.BilinearResize(small, scores[0], propagate_down=[not frozen, False])
        scores.append(stream.add(f"{settings.task.head}_interp", enlarged))
    net["unary"] = layers.Eltwise(*scores, operation=caffe.params.Eltwise.MAX)
    return [net["unary"], *scores]


def crf(settings: Settings, net: Any, unary: Top) -> Top:
    """Adds the pairwise stream and the CRF, and returns the blob "scores"."""
    recipe, kind = settings.recipe, settings.recipe.crf_kind
    if kind is None:
        net["scores"] = layers.Split(unary)
        return net["scores"]
    options = {"lambda": float(recipe.lam), **kind.options(recipe, settings.saturation)}
    text = {"param_str": " ".join(f"{name}: {value}" for name, value in options.items())}
    pairwise = pairwise_stream(net, recipe, settings.conventions, len(settings.task.classes))
    net["scores"] = getattr(layers, kind.layer)(unary, pairwise, name="crf", python_param=text)
    return net["scores"]


def _scores(settings: Settings, stream: Stream, data: Top, name: str) -> Top:
    """The sum of the classifier's convolutions."""
    features = stream.backbone(data, BACKBONES[settings.recipe.backbone], settings.conventions)
    count = len(settings.task.classes)
    scores = [
        stream.head(settings.task.head, features, Geometry(count, 3, 1, rate), 10, f"_c{index}")
        for index, rate in enumerate(settings.task.head_rates)
    ]
    # Eltwise refuses a single bottom; a Split of one just gives the blob its name.
    return stream.add(name, (layers.Eltwise if len(scores) > 1 else layers.Split)(*scores))


def pairwise_stream(net: Any, recipe: Recipe, conventions: Conventions, classes: int) -> Top:
    kind = recipe.crf_kind
    assert kind
    (rate, head_rate), channels = kind.rates(recipe), kind.depth(recipe) * classes**kind.label_axes
    stream, cut = Stream(net, PAIRWISE_SUFFIX, rate=rate), recipe.pairwise_cut
    features = stream.backbone(net.data, BACKBONES[recipe.backbone], conventions, cut)
    stride = 2 if cut == "res2a" else 1  # res2 is at stride 4.
    return stream.head("embeddings", features, Geometry(channels, 1, stride), head_rate)
