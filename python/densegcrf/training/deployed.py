"""Keeps a run's nets in step: what is predicted is what was trained."""

from __future__ import annotations

import hashlib
import json
import logging
from contextlib import suppress
from typing import Any

from densegcrf import atomic
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, deploy, loading, prototxts
from densegcrf.nets.caffemodel import Weights
from densegcrf.recipes import Conventions
from densegcrf.runs.run import Run
from densegcrf.runs.settings import Settings

log = logging.getLogger(__name__)
# Runs in formats 1 and 2 have no limit to their coupling. They get that of a 513 x 513 photo, so
# that they predict as before at the sizes that they were made for.
_OLD_SATURATION = 65**2


def predicting_net(run: Run, weights: Weights, trust: bool) -> tuple[Any, Conventions]:
    """The net and the preprocessing for a run's or an export's last weights."""
    settings = run.settings()
    trained = deploy.trained_net(weights) if run.train_net(2).exists() else None
    if trained is None:
        net, conventions = loading.read_net(run.deploy_net), settings.conventions
    else:
        conventions = deploy.conventions_of(trained, settings.conventions)
        net = _reconciled(run, trained, conventions)
    if not trust:
        deploy.check_harmless(net, run.folder)
    if not settings.saturation:
        deploy.saturated(net, max(_OLD_SATURATION, settings.recipe.saturation))
    net.name = caffemodel.net_name(conventions)
    return net, conventions


def check_edits(run: Run) -> dict[int, Any]:
    """Refuses edits that would predict with another net than was trained. Returns the net of each
    phase that is left to train."""
    settings, nets = run.settings(), {}
    for phase in settings.phases:
        path = run.folder / loading.read_solver(run.solver(phase)).net
        net = nets[phase] = loading.read_net(path, "loss")
        finished = run.finished(phase)
        trained = finished and deploy.trained_net(caffemodel.read(finished))
        if trained and (edited := _difference(net, trained, "scores", settings)):
            raise InputError(
                f"{edited} in {path} was edited after phase {phase} had finished. Undo that, or "
                f"delete {finished} and any later weights to train again."
            )
    frozen = len(nets) == 2 and not (settings.recipe.joint or run.finished(2))
    if frozen and (edited := _difference(nets[1], nets[2], "unary", settings)):
        raise InputError(
            f"{run.train_net(1)} and {run.train_net(2).name} differ in {edited}, so phase 2 "
            "would not get the unary stream that phase 1 trains. Make the same edit in both."
        )
    if not run.finished(2):
        _reconciled(run, nets[2], deploy.conventions_of(nets[2], settings.conventions))
    return {phase: net for phase, net in nets.items() if phase in run.unfinished()}


def stamped(net: Any) -> str:
    """The text of deploy.prototxt. Its first line shows whether anyone has edited it since."""
    text = prototxts.text(net)
    return _stamp(text) + text


def _stamp(text: str) -> str:
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    return f"# This follows phase2_train.prototxt, so edit that file. {digest}\n"


def _difference(one: Any, other: Any, blob: str, settings: Settings) -> str | None:
    first, second = (deploy.conventions_of(net, settings.conventions) for net in (one, other))
    if first != second:
        return "the data layer's mean, std or bgr"
    name = deploy.first_difference(one, other, blob)
    return name and f"the layer {name}"


def _reconciled(run: Run, trained: Any, conventions: Conventions) -> Any:
    """Brings deploy.prototxt and settings.json up to date, if the folder can be written."""
    settings, path = run.settings(), run.deploy_net
    net = loading.read_net(path) if path.exists() else None
    edited = net and deploy.first_difference(net, trained)
    if edited:
        first, _, rest = path.read_text(encoding="utf-8-sig").partition("\n")
        generated = prototxts.deploy_net(settings)
        if f"{first}\n" == _stamp(rest) or not deploy.first_difference(net, generated):
            net = None
        elif deploy.first_difference(trained, generated):
            raise InputError(
                f"{path} and the training net were both edited, and differ in the layer {edited}. "
                f"Make them agree, or delete {path.name} to have it made from the training net."
            )
        else:
            log.warning("Your edit of %s in %s holds, though training had none.", edited, path)
    if net is None:
        net = deploy.inference_net(trained, settings.recipe.crop)
        net.name = caffemodel.net_name(conventions)
        with suppress(OSError):
            atomic.write_text(path, stamped(net))
    if conventions != settings.conventions:
        stored = json.loads(run.settings_file.read_text(encoding="utf-8-sig"))
        stored.update(mean=conventions.mean, std=conventions.std, bgr=conventions.bgr)
        with suppress(OSError):
            atomic.write_json(run.settings_file, stored)
    return net
