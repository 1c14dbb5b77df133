"""Says before training starts if it can't fit in memory, or would take days."""

from __future__ import annotations

import sys
from typing import Any, Mapping

from densegcrf.errors import InputError
from densegcrf.nets.costs import Costs, product_rate
from densegcrf.recipes import BACKBONES, Recipe
from densegcrf.runtime.devices import Device
from densegcrf.runtime.team import TEAM
from densegcrf.training.stepper import check_batch

_DAY = 86400


def check(recipe: Recipe, phases: Mapping[int, tuple[Any, int]], device: Device) -> None:
    """`phases` has each unfinished phase's net, and the iterations that are left of it."""
    check_batch(recipe.batch)
    costs = [(Costs.of(net), iterations) for net, iterations in phases.values()]
    needed = max((cost.training_bytes(device) for cost, _ in costs), default=0)
    if needed > device.memory:
        raise InputError(
            f"this run needs about {needed / 1e9:.1f} GB, and the {device.name} has "
            f"{device.memory / 1e9:.1f} GB. {_smaller(recipe)}"
        )
    if device.gpu is None:
        products = recipe.batch * sum(cost.products * iterations for cost, iterations in costs)
        days = products / product_rate() / TEAM.size / _DAY * (2 if device.plain else 1)
        if days >= 1:
            print(
                f"This run will take about {days:.0f} day{'s' * (days >= 1.5)} on this CPU. "
                f"{_smaller(recipe)} Ctrl-C stops it.",
                file=sys.stderr,
            )


def _smaller(recipe: Recipe) -> str:
    if BACKBONES[recipe.backbone].bottleneck:
        return "For a smaller one, use --recipe small, which is a ResNet-18 at one resolution."
    return (
        "For a smaller one, use --recipe small, with its own --crop, --dimension and --iterations."
    )
