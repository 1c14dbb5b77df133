"""What a framework must supply, for a run to be generated, trained and loaded with it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, ContextManager, NamedTuple, Protocol, Sized

from densegcrf.data.dataset import Dataset
from densegcrf.inference.tiles import Network
from densegcrf.runs.run import Run
from densegcrf.runs.settings import Settings


class Start(NamedTuple):
    """What a new run takes from an older model.

    Attributes:
        unary: The weights that stand in for phase 1.
        settings: Those of the run that they, or else the recipe's weights, come from.
        trust: That model may bring layers that run code.
    """

    unary: Path | None = None
    settings: Settings | None = None
    trust: bool = False


class Draft(NamedTuple):
    """A new run's settings, its other text files, and the call that writes its first weights."""

    settings: Settings
    texts: dict[Path, str]
    save: Callable[[Path], Any]


class Trainer(Protocol):
    """One phase's optimiser, on one rank. It starts from the phase's latest snapshot.

    Attributes:
        total: The phase's iterations.
        interval: Between snapshots, or 0.
    """

    total: int
    interval: int

    @property
    def iteration(self) -> int: ...

    def step(self, signals: Sized) -> tuple[float, bool]:
        """Returns the batch's mean loss, and whether any rank has had `signals` by the end."""

    def save(self) -> None:
        """Writes a snapshot, or at the end the phase's weights, if they are finite."""

    def network(self, unary: bool) -> Network:
        """With the present weights."""


class Engine(Protocol):
    """On one device. `training` says that the run is about to be trained there, so it must fit."""

    def draft(
        self, run: Run, settings: Settings, data: Dataset | None, start: Start, training: bool
    ) -> Draft:
        """Refuses whatever it can, and writes nothing. Without data, there are no weights."""

    def check(self, run: Run, training: bool) -> None:
        """Refuses a run that can't go on as it now is."""

    def max_pixels(self, run: Run) -> int: ...

    def trainer(self, run: Run, phase: int) -> ContextManager[Trainer]: ...

    def load(self, run: Run, unary: bool, weights: Path | None, trust: bool) -> Network: ...

    def export(self, run: Run, target: Run, trust: bool) -> Settings:
        """Writes the net and its weights. Returns the run's settings, as it was trained."""
