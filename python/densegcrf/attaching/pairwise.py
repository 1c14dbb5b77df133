"""The layers that are added to a user's net, and their first weights."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator

import numpy as np

from densegcrf.attaching.feeds import DEVIATION, Feed
from densegcrf.attaching.grids import Placement
from densegcrf.attaching.own_net import RESULT
from densegcrf.nets import caffemodel, loading, weights
from densegcrf.nets.resnet import caffe, layers
from densegcrf.nets.streams import pairwise_stream
from densegcrf.recipes import BACKBONES, STRIDE, Conventions, Recipe

_INPUT, _FEATURES = "input_pw", "features_pw"
# Whatever the scores' size, the CRF couples as it does on a square grid with this side.
_REFERENCE_SIDE = 21


def stream(
    recipe: Recipe,
    start: caffemodel.Weights | None,
    classes: int,
    image: str,
    scores: str,
    grid: Placement | None,
) -> Any:
    """From the image to the embeddings, on the scores' grid, or with None spread over the image."""
    spec = caffe.NetSpec()
    spec.data = layers.Input()
    conventions = start.conventions if start else Conventions()
    pairwise_stream(spec, recipe, conventions, classes)
    _, *backbone, head = spec.to_proto().layer
    net = loading.caffe_pb2.NetParameter()
    net.layer.add(
        name=_INPUT,
        type="Scale",
        bottom=[image],
        top=[_INPUT],
        param=[{"lr_mult": 0, "decay_mult": 0}] * 2,
        scale_param={"bias_term": True},
    )
    backbone[0].bottom[0] = _INPUT
    net.layer.extend(backbone)
    resize = net.layer.add(
        name=_FEATURES,
        type="BilinearResize",
        bottom=[head.bottom[0], scores],
        top=[_FEATURES],
        propagate_down=[True, False],
    )
    if grid:
        # Feature i is centred on pixel i * stride. The head had the rest of the usual stride.
        step, offset = (np.array(grid) * head.convolution_param.stride[0] / STRIDE).tolist()
        resize.python_param.param_str = f"step: {step} offset: {offset}"
    head.bottom[0], head.convolution_param.stride[0] = _FEATURES, 1
    net.layer.append(head)
    return net


def with_crf(net: Any, recipe: Recipe, scores: str) -> Any:
    whole = loading.caffe_pb2.NetParameter(layer=net.layer)
    options = f"lambda: {float(recipe.lam)!r} reference_pixels: {_REFERENCE_SIDE**2}"
    whole.layer.add(
        name=RESULT,
        type="DenseGCRF",
        bottom=[scores, net.layer[-1].top[0]],
        top=[RESULT],
        propagate_down=[False, True],
        python_param={"param_str": options},
    )
    return whole


def save_first_weights(
    path: Path,
    recipe: Recipe,
    start: caffemodel.Weights | None,
    classes: int,
    feed: Feed,
    bgr: bool,
) -> None:
    """The backbone is given what it expects, and the CRF starts weak on the feed's samples."""
    count, side = len(feed.mean), _REFERENCE_SIDE
    parameters = loading.parse_net(
        f"layer {{ name: 'data' type: 'Input' top: 'data' "
        f"input_param {{ shape {{ dim: [1, {count}, {side}, {side}] }} }} }}"
        f"layer {{ name: 'grid' type: 'DummyData' top: 'grid' "
        f"dummy_data_param {{ shape {{ dim: [1, 1, {side}, {side}] }} }} }}"
    )
    parameters.layer.extend(stream(recipe, start, classes, "data", "grid", None).layer)
    caffe.set_random_seed(recipe.seed)
    net = loading.plain_net(parameters)
    weights.fill_backbones(net, BACKBONES[recipe.backbone], start and _adapted(start, count, bgr))
    gain = np.mean(DEVIATION / start.conventions.std) if start else 1
    factor, bias = net.params[_INPUT]
    factor.data[...] = gain / feed.deviation
    bias.data[...] = -factor.data * feed.mean

    def samples() -> Iterator[Any]:
        for sample in feed.samples:
            net.blobs["data"].reshape(1, *sample.shape)
            yield sample

    weights.calibrate_pairwise(net, samples(), recipe)
    caffemodel.save(net, path)


def _adapted(start: caffemodel.Weights, count: int, bgr: bool) -> caffemodel.Weights:
    """Fewer channels than three are read as grey. Those after the third start unused, and learn."""
    if "conv1" not in start.layers:
        return start
    kernel, *rest = start.layers["conv1"]
    if count < 3:
        kernel = np.repeat(kernel.sum(1, keepdims=True) / count, count, 1)
    else:
        kernel = kernel[:, ::-1] if bgr != start.conventions.bgr else kernel
        kernel = np.pad(kernel, [(0, 0), (0, count - 3), (0, 0), (0, 0)])
    return start._replace(layers={**start.layers, "conv1": [kernel, *rest]})
