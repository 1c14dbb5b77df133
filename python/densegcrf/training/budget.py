"""Says before training starts if it can't be done, can't fit in memory, or would take days."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any, Mapping

from densegcrf.errors import InputError
from densegcrf.nets import loading
from densegcrf.nets.costs import Costs, product_rate
from densegcrf.recipes import BACKBONES, PAIRWISE_CUTS, STRIDE, Recipe
from densegcrf.runs.settings import Settings
from densegcrf.runtime.devices import Device
from densegcrf.runtime.team import TEAM
from densegcrf.training.stepper import check_batch

log = logging.getLogger(__name__)
_DAY = 86400
_MAX_FILE = 1.9e9  # Protobuf writes up to 2^31 bytes, and the backbones take the rest.


def check(
    settings: Settings,
    phases: Mapping[int, tuple[Any, int]],
    device: Device | None,
    edited_in: Path | None = None,
) -> None:
    """`phases` has each unfinished phase's net, and the iterations that are left of it."""
    recipe, costs, formed = settings.recipe, [], 0
    if kind := recipe.crf_kind:
        backbone, classes = BACKBONES[recipe.backbone], len(settings.task.classes)
        width = backbone.widths[PAIRWISE_CUTS.index(recipe.pairwise_cut)] * 4**backbone.bottleneck
        channels = kind.depth(recipe) * classes**kind.label_axes
        if 4 * width * channels > _MAX_FILE:
            raise InputError(f"these weights wouldn't fit in a .caffemodel. {_smaller(recipe)}")
        formed = channels * (recipe.crop // STRIDE + 1) ** 2  # By the stored nets, and the start.
        if formed >= 2**31:
            raise InputError(f"the CRF's input would pass Caffe's 2^31 values. {_smaller(recipe)}")
    for phase, (net, iterations) in phases.items():
        source = edited_in / f"phase{phase}_train.prototxt" if edited_in else "this net"
        cost = Costs.of(
            loading.factored(net, device), source, None if edited_in else _smaller(recipe)
        )
        cost.check_scores(len(settings.task.classes), source)
        costs.append((cost, iterations))
    if device is None:
        return
    check_batch(recipe.batch)
    needed = max([12 * formed, *(cost.training_bytes(device) for cost, _ in costs)])
    if needed > device.memory:
        raise InputError(
            f"this run needs about {needed / 1e9:.1f} GB, and the {device.name} has "
            f"{device.memory / 1e9:.1f} GB. {_smaller(recipe)}"
        )
    if device.gpu is None:
        products = recipe.batch * sum(cost.products * iterations for cost, iterations in costs)
        days = products / product_rate() / TEAM.size / _DAY * (2 if device.plain else 1)
        if days >= 1:
            log.warning(
                f"This run will take about {days:.0f} day{'s' * (days >= 1.5)} on this CPU. "
                f"{_smaller(recipe)} Ctrl-C stops it."
            )


def _smaller(recipe: Recipe) -> str:
    if BACKBONES[recipe.backbone].bottleneck:
        return "For a smaller one, use --recipe small, which is a ResNet-18 at one resolution."
    return (
        "For a smaller one, use --recipe small, with its own --crop, --dimension and --iterations."
    )
