"""Writes what phase 2 needs for a net of the user's own."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format

from densegcrf import atomic
from densegcrf.data import scenes
from densegcrf.data.samples import net_input
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, loading, prototxts, weights
from densegcrf.nets.attach import OwnNet
from densegcrf.nets.resnet import caffe, layers
from densegcrf.nets.streams import EMBEDDINGS, pairwise_stream
from densegcrf.recipes import BACKBONES, DEEPLAB, STRIDE, Conventions, Recipe
from densegcrf.runtime.launch import shell_command

RESULT = "gcrf"
INPUTS = {
    "bgr": DEEPLAB,
    "rgb": replace(DEEPLAB, bgr=False),
    "rgb-normalised": Conventions(),
}
_DEPLOY_SIZE = 321
_MAX_CLASSES = 4096


def attach(
    path: Path,
    scores: str,
    out: Path,
    recipe: Recipe,
    *,
    classes: int | None = None,
    image: str | None = None,
    inputs: str = "bgr",
) -> str:
    """Writes train, solver and deploy prototxts, and the new layers' first weights, in `out`.

    Returns the command that trains them. The recipe gives the pairwise stream and phase 2.

    Args:
        classes: The channels of the blob `scores`, if the prototxt doesn't show them.
        inputs: What the blob `image` holds. "bgr" and "rgb" are pixels less their mean, times any
            scale that a `transform_param` gives.
    """
    own, out = OwnNet(path, scores, image), out.absolute()
    classes = classes or own.class_count()
    if classes is None:
        raise InputError(f"can't tell how many channels {scores!r} has. Say with --classes.")
    if not 1 <= classes <= _MAX_CLASSES:
        raise InputError(f"the scores may have 1 to {_MAX_CLASSES} channels, not {classes}.")
    if "," in str(out):
        raise InputError(f"caffe would split {out} at its comma. Choose another --out.")
    backbone = BACKBONES[recipe.backbone]
    start = weights.read(recipe.weights or backbone.weights or "random", backbone)
    conventions = start.conventions if start else Conventions()
    theirs = INPUTS[inputs]
    if inputs != "rgb-normalised":
        theirs = replace(theirs, std=(1 / (own.input_scale() or 1),) * 3)
    stream = _stream(recipe, conventions, classes)
    added = _added_layers(stream, own, scores, recipe)
    files = {name: out / f"{name}.prototxt" for name in ("train", "solver", "deploy")}
    solver = text_format.Parse(
        prototxts.solver(recipe, 2, str(files["train"]), str(out / RESULT)),
        loading.caffe_pb2.SolverParameter(),
    )
    solver.ClearField("weight_decay")  # It would move a fork's layer that couldn't be frozen.
    texts = {
        files["train"]: own.training_text(added, RESULT),
        files["solver"]: text_format.MessageToString(solver),
        files["deploy"]: own.deploy_text(added, RESULT, _DEPLOY_SIZE),
    }
    first = out / "pairwise.caffemodel"
    if first.exists() and not files["train"].exists():
        raise InputError(f"{first} exists. Delete it, or choose another --out.")
    net = _first_weights(stream, recipe, start, conventions, theirs)
    atomic.write_new(texts)
    caffemodel.save(net, first)
    return (
        f"{shell_command()} run caffe train --solver {shlex.quote(str(files['solver']))} "
        f"--weights YOURS.caffemodel,{shlex.quote(str(first))}"
    )


def _stream(recipe: Recipe, conventions: Conventions, classes: int) -> Any:
    net = caffe.NetSpec()
    net.data = layers.Input(shape={"dim": [1, 3, scenes.SIZE, scenes.SIZE]})
    pairwise_stream(net, recipe, conventions, recipe.dimension * classes)
    return net.to_proto()


def _added_layers(stream: Any, own: OwnNet, scores: str, recipe: Recipe) -> str:
    """The embeddings are resized to the scores, so those may have any stride and any padding."""
    net = loading.caffe_pb2.NetParameter(layer=stream.layer[1:])
    net.layer[0].bottom[0], resized = own.image, f"{EMBEDDINGS}_resized"
    net.layer.add(
        name=resized,
        type="BilinearResize",
        bottom=[EMBEDDINGS, scores],
        top=[resized],
        propagate_down=[True, False],
    )
    # The size of the user's scores isn't known here, so the coupling is made not to depend on it.
    pixels = len(range(0, scenes.SIZE, STRIDE)) ** 2
    net.layer.add(
        name=RESULT,
        type="DenseGCRF",
        bottom=[scores, resized],
        top=[RESULT],
        propagate_down=[False, True],
        python_param={"param_str": f"lambda: {float(recipe.lam)!r} reference_pixels: {pixels}"},
    )
    own.check_free(layer.name for layer in net.layer)
    return prototxts.layer_lines(net)


def _first_weights(
    stream: Any,
    recipe: Recipe,
    start: caffemodel.Weights | None,
    expected: Conventions,
    given: Conventions,
) -> Any:
    """The first convolution takes up the difference between the two kinds of input."""
    caffe.set_random_seed(recipe.seed)
    net = loading.plain_net(stream)
    weights.fill_backbones(net, BACKBONES[recipe.backbone], start)
    kernel = net.params["conv1_pw"][0].data
    in_rgb = kernel[:, ::-1] if expected.bgr else kernel
    in_rgb = in_rgb * np.divide(given.std, expected.std)[:, None, None]
    kernel[...] = in_rgb[:, ::-1] if given.bgr else in_rgb
    random = np.random.default_rng(0)
    samples = (net_input(scenes.draw(random)[0], (scenes.SIZE,) * 2, given) for _ in range(4))
    weights.calibrate_pairwise(net, samples, recipe)
    return net
