"""Writes what phase 2 needs for a net of the user's own, once it has been tried."""

from __future__ import annotations

import logging
import os
import re
import shlex
import tempfile
from pathlib import Path
from typing import Mapping, Sequence

from google.protobuf import text_format

from densegcrf import atomic, ownership
from densegcrf.attaching import feeds, grids, own_net, pairwise, text
from densegcrf.attaching.own_net import RESULT, OwnNet
from densegcrf.attaching.trials import Trials
from densegcrf.errors import InputError
from densegcrf.nets import loading, prototxts, weights
from densegcrf.nets.factor import fused
from densegcrf.nets.trial import CaffeAbort, attempt
from densegcrf.recipes import BACKBONES, Recipe
from densegcrf.runs.run import caffe_train
from densegcrf.runtime.devices import is_cuda_build
from densegcrf.runtime.launch import shell_command

log = logging.getLogger(__name__)
_MAX_CLASSES = 4096
_MAX_VALUES = 1 << 26
# How forks and Python layers say, in options of their own, that they are being trained.
_TRAINING_MODE = re.compile(r"\b(LEARN|TRAIN|train)\b|frozen\W+false|sample_weights_test\W+true")


def attach(
    path: Path,
    scores: str,
    out: Path,
    recipe: Recipe,
    *,
    net_weights: Path | None = None,
    classes: int | None = None,
    image: str | None = None,
    inputs: str | None = None,
    photos: Path | None = None,
    shape: Sequence[int] | None = None,
    grid: Sequence[float] | None = None,
    placeholders: Mapping[str, str] | None = None,
    python_path: Sequence[str] = (),
) -> str:
    """Writes train, solver and deploy prototxts, and the new layers' first weights, in `out`.

    Returns the command that trains them, and logs what couldn't be checked. The recipe gives the
    pairwise stream and phase 2. The other options are those of `densegcrf attach`.

    Args:
        python_path: Where Python layers' modules may be, besides here and beside `path`.
    """
    out, net_weights = out.absolute(), net_weights and net_weights.absolute()
    for name in (out, net_weights):
        if "," in str(name):
            raise InputError(f"caffe would split {name} at its comma. Use another path.")
    own = OwnNet(_current_text(path, placeholders or {}), path, scores, image)
    own.check_loss()
    folders = [str(Path(folder).resolve()) for folder in (*python_path, ".", str(path.parent))]
    trials = Trials(own, net_weights, folders)
    samples = trials.samples()
    shape = _shape(own, shape or (samples[0].shape if samples else None))
    measured = feeds.Feed.measured(samples)
    feed = measured if measured and not photos else feeds.Feed.imitated(own, inputs, shape, photos)
    if len(feed.mean) != shape[0]:
        raise InputError(f"{own.image!r} has {len(feed.mean)} channels. Correct --shape.")
    shapes = trials.shapes(shape)
    count = _class_count(own, shapes.get(scores), classes)
    backbone = BACKBONES[recipe.backbone]
    start = weights.read(recipe.weights or backbone.weights or "random", backbone)
    stream = pairwise.stream(recipe, start, count, own.image, scores, _grid(own, shapes, grid))
    layers = pairwise.with_crf(stream, recipe, scores)
    own.check_free(layer.name for layer in layers.layer)
    added = prototxts.layer_lines(fused(layers))
    train, solver, deploy = (out / f"{name}.prototxt" for name in ("train", "solver", "deploy"))
    texts = {
        train: own.training_text(added),
        solver: _solver(recipe, train),
        deploy: own.deploy_text(shape, added),
    }
    first, bgr = out / "pairwise.caffemodel", (inputs or "bgr").startswith("bgr")
    if not train.exists():
        ownership.check(first)
    trainable = measured and not any(
        layer.get("name") in trials.foreign for layer in own.training_layers()
    )
    with tempfile.TemporaryDirectory() as folder:
        tried = Path(folder, first.name)
        try:
            attempt(lambda: pairwise.save_first_weights(tried, recipe, start, count, feed, bgr))
        except CaffeAbort as error:
            raise InputError(f"the new layers fail: {error}. Lower --dimension.") from None
        trials.check_start(texts[deploy], tried, feed, recipe.lam)
        if trainable:
            trials.check_training(texts[train], tried)
        ownership.write_new(texts)
        with tried.open("rb") as source:
            atomic.copy_durably(source, first)

    _warn_of_layers(own, trials)
    if not measured and not photos:
        log.warning("The CRF's start was set on drawn scenes. Give --photos to use your own.")
    if not trainable:
        log.warning("Not checked: that the training net runs, as its data or layers don't here.")
    if scores not in shapes:
        log.warning("Not checked: the deploy net, the weights' shapes, and where the net starts.")
    if not net_weights:
        log.warning(
            "Not checked: that your weights load. Caffe leaves a layer random if they lack its "
            "name, and says nothing. Give them with --net-weights."
        )
    return _command(solver, f"{net_weights or 'YOURS.caffemodel'},{first}", trials.python_path)


def _command(solver: Path, weight_files: str, python_path: Sequence[str]) -> str:
    setting = f"PYTHONPATH={shlex.quote(os.pathsep.join(python_path))} " * bool(python_path)
    words = ["--solver", str(solver), "--weights", weight_files]
    return setting + caffe_train(words, 0 if is_cuda_build() else None)


def _current_text(path: Path, placeholders: Mapping[str, str]) -> str:
    source = own_net.read(path, placeholders)
    if text.parse(source, path).all("layers"):
        try:
            loading.parse_net(source)
            tool = f"{shell_command()} run upgrade_net_proto_text"
        except text_format.ParseError:
            tool = "YOUR_FORK/build/tools/upgrade_net_proto_text"  # Only it knows its own layers.
        raise InputError(
            f"{path} is in Caffe's old format. Convert it, and attach to the result:\n"
            f"  {tool} {shlex.quote(str(path))} upgraded.prototxt"
        )
    return source


def _shape(own: OwnNet, found: Sequence[int] | None) -> list[int]:
    shape = list(found or feeds.stated_shape(own))
    if len(shape) != 3 or min(shape) < 1 or shape[0] * shape[1] * shape[2] > _MAX_VALUES:
        raise InputError(
            f"the image {own.image!r} must be C x H x W, with at most {_MAX_VALUES:,} values, not "
            f"{shape}. Check --image and --shape."
        )
    return shape


def _class_count(own: OwnNet, shape: Sequence[int] | None, given: int | None) -> int:
    if shape and (len(shape) != 4 or given not in (None, shape[1])):
        raise InputError(
            f"{own.scores!r} has the shape {shape}, not n x {given or 'classes'} x H x W. Name "
            "the blob of class scores."
        )
    count = shape[1] if shape else own.class_count() if given is None else given
    if count is None:
        raise InputError(f"can't tell how many channels {own.scores!r} has. Say with --classes.")
    if not 1 <= count <= _MAX_CLASSES:
        raise InputError(f"the scores may have 1 to {_MAX_CLASSES} channels, not {count}.")
    return count


def _grid(
    own: OwnNet, shapes: Mapping[str, Sequence[int]], given: Sequence[float] | None
) -> grids.Placement:
    resizing, unseen = [], []
    for layer in own.trunk:
        before, after = shapes.get(layer.get("bottom")), shapes.get(layer.get("top"))
        if layer.get("type") in grids.KNOWN:
            continue
        if not (before and after):
            unseen += [layer.get("name")] * (layer.get("top") != layer.get("bottom"))
        elif before[2:] != after[2:]:
            resizing.append(layer)
    if given:
        grid: grids.Placement | None = grids.PIXELS.then(*given)
    else:
        grid = grids.trace(own.trunk, own.image, own.scores, resizing)
    if grid is None or not all(0 < step < 1e6 > abs(at) for step, at in zip(*grid)):
        raise InputError(
            f"can't tell where in the image the cells of {own.scores!r} lie. Name the scores "
            "before they are resized, or give --grid STEP OFFSET, where STEP is positive and cell "
            "i is centred on pixel OFFSET + i * STEP."
        )
    if unseen and not given:
        log.warning(
            "Not checked: that %s leave each cell in its place. If they don't, give --grid.",
            text.listed(unseen),
        )
    (down, across), (top, left) = grid
    log.info("Score (i, j) lies at pixel (%g + %g i, %g + %g j).", top, down, left, across)
    return grid


def _solver(recipe: Recipe, train: Path) -> str:
    solver = prototxts.solver(recipe, 2, str(train), str(train.with_name(RESULT)), is_cuda_build())
    solver.ClearField("weight_decay")  # It would move a fork's layer that couldn't be frozen.
    return str(solver)


def _warn_of_layers(own: OwnNet, trials: Trials) -> None:
    if trials.foreign:
        log.warning(
            "The command below won't run in this Caffe, which can't read these layers: %s. For a "
            "fork, run `%s setup --caffe FORK`, and then `attach` again to check more.",
            text.listed(f"{name} ({why})" for name, why in trials.foreign.items()),
            shell_command(),
        )
    if not own.feeders or own.feeders[0].get("type") in ("Input", "MemoryData"):
        log.warning(
            "The command below can't train this net, which has no layer that reads data. Feed it "
            "from your own script, with the same solver and weights."
        )
    training = [
        layer.get("name")
        for layer in own.trunk
        if any(_TRAINING_MODE.search(own.source, at.start, at.end) for at in layer.options().fields)
    ]
    if training:
        log.warning(
            "These layers' own options keep them in training mode: %s. Set them for inference in "
            "train.prototxt and deploy.prototxt.",
            ", ".join(training),
        )
