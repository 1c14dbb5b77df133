"""What a search for the least energy has found so far."""

from __future__ import annotations

import math
from typing import NamedTuple

from densegcrf.cutouts.grid import Mask


class Step(NamedTuple):
    """The least energy and the greatest lower bound, if any, after one minimum cut."""

    energy: float
    lower_bound: float | None


class Progress:
    """Keeps the best mask that isn't empty, and the best bound."""

    def __init__(self, mask: Mask, energy: float) -> None:
        self.mask, self.energy = mask, energy
        self.empty_energy = math.inf
        self.lower_bound: float | None = None
        self.history = [Step(energy, None)]

    def record(self, mask: Mask, energy: float, lower_bound: float | None = None) -> None:
        if not mask.any():
            self.empty_energy = energy
        elif energy < self.energy:
            self.mask, self.energy = mask, energy
        if lower_bound is not None and (self.lower_bound is None or lower_bound > self.lower_bound):
            self.lower_bound = lower_bound
        self.history.append(Step(self.energy, self.lower_bound))
