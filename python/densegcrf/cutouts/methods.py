"""Runs one of the methods, and deals with hints that leave it too little to go on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densegcrf.cutouts import dual, em, grabcut, pyramid, sweep
from densegcrf.cutouts.energy import Energy, Subproblem
from densegcrf.cutouts.grid import Mask, Photo
from densegcrf.cutouts.hints import Hints
from densegcrf.cutouts.progress import Progress
from densegcrf.errors import InputError

# The most pixels that each method will label.
LIMITS = {"auto": 200_000_000, "grabcut": 4_000_000, "em": 4_000_000, "dual": 500_000}
NOTHING = (
    "nothing stands out from the background, so the mask is only a guess. Draw the box closer to "
    "the object, or add foreground strokes."
)
_NO_BACKGROUND = (
    "no background is known, so the image's edge was taken for it. If the object reaches the "
    "edge, add background strokes."
)
_SMALLER = "Use the method auto, or solve a smaller copy, as with --max-side 250 or max_side=250."
_LEAST_MAX_SIDE = 16


class Found(NamedTuple):
    mask: Mask
    progress: Progress | None
    doubts: list[str]


@dataclass(frozen=True)
class Cutter:
    name: str = "auto"
    max_side: int | None = None

    def __post_init__(self) -> None:
        if self.name not in LIMITS:
            raise InputError(f"the method must be one of {', '.join(LIMITS)}, not {self.name!r}.")
        if self.max_side is not None and self.name == "auto":
            raise InputError("auto picks its own size. Leave out max-side, or name another method.")
        if self.max_side is not None and not self.max_side >= _LEAST_MAX_SIDE:
            raise InputError(f"max-side must be {_LEAST_MAX_SIDE} or more, not {self.max_side}.")

    def run(self, image: Photo, hints: Hints, boxed: bool) -> Found:
        doubts = []
        if hints.upper.all():
            doubts.append(_NO_BACKGROUND)
            # With a box, auto's prior says as much, and lets the object reach the edge.
            hints = hints if boxed and self.name == "auto" else hints.framed()
        if self.name == "auto":
            self._check_size(hints)
            mask, progress, empty = sweep.solve(image, hints, boxed), None, False
        else:
            scale = (self.max_side or np.inf) / max(image.shape[:2])
            small, known = pyramid.shrink(image, hints, scale)
            self._check_size(known)
            mask, progress, empty = self._minimise(Energy(small), known, boxed)
            mask = pyramid.enlarge(image, hints, small, mask)
        if not mask.any():
            mask, empty = hints.upper, True
        return Found(mask, progress, doubts + [NOTHING] * empty)

    def _check_size(self, hints: Hints) -> None:
        count = np.count_nonzero(hints.upper) - np.count_nonzero(hints.foreground)
        if count > LIMITS[self.name]:
            remedy = "Shrink the image." if self.name == "auto" else _SMALLER
            raise InputError(
                f"{count:,} pixels are undecided, and {self.name} takes at most "
                f"{LIMITS[self.name]:,}. {remedy}"
            )

    def _minimise(
        self, energy: Energy, hints: Hints, boxed: bool
    ) -> tuple[Mask, Progress | None, bool]:
        """The mask, the search's history, and whether the empty mask has less energy."""
        lower, upper = hints.foreground, hints.upper
        if upper.all() or not (upper if boxed else lower).any():
            raise InputError("the strokes or the box vanish at this size. Raise max-side.")
        # The pixels that each side's colours are first taken from.
        seeds = upper if boxed else lower, ~upper
        if self.name == "grabcut":
            return grabcut.solve(energy, lower, upper, seeds), None, False
        problem, progress = Subproblem(energy, lower, upper), Progress(upper, energy(upper))
        em.descend(problem, progress, seeds)
        if self.name == "dual":
            dual.solve(problem, progress)
        empty = not lower.any() and energy(lower) <= progress.energy
        return progress.mask, progress, empty
