"""The run folder: where each of a run's files is."""

from __future__ import annotations

import logging
import os
import re
import shlex
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from densegcrf import atomic, ownership
from densegcrf.errors import InputError
from densegcrf.runs.settings import Settings
from densegcrf.runtime.launch import shell_command

log = logging.getLogger(__name__)
PHASES = (1, 2)
TRAINING_LIST = "train.txt"


def caffe_train(words: list[str], gpu: int | None) -> str:
    """The shell command for `caffe train`, which takes the CPU unless it is told otherwise."""
    words = words if gpu is None else [*words, "--gpu", str(gpu)]
    return f"{shell_command()} run caffe train {shlex.join(words)}"


class Run:
    """Attributes:
    snapshots: Holds the latest whole snapshot of an unfinished phase.
    caffe_output: Where the stock caffe binary writes its snapshots.
    """

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).resolve()
        self.settings_file = self.folder / "settings.json"
        self.deploy_net = self.folder / "deploy.prototxt"
        self.initial_weights = self.folder / "initial.caffemodel"
        self.exported_weights = self.folder / "weights.caffemodel"
        self.snapshots = self.folder / "snapshots"
        self.caffe_output = self.folder / "caffe"
        self.scores_file = self.folder / "scores.json"
        self.training_list = self.folder / TRAINING_LIST
        self.contents_file = self.folder / "contents.json"
        self.validation_list = self.folder / "val.txt"
        self.curves = self.folder / "curves.png"
        self.report = self.folder / "report.html"
        self.control = self.folder / "control"

    def train_net(self, phase: int) -> Path:
        return self.folder / f"phase{phase}_train.prototxt"

    def solver(self, phase: int) -> Path:
        return self.folder / f"phase{phase}_solver.prototxt"

    def log(self, phase: int) -> Path:
        return self.folder / f"phase{phase}_log.csv"

    def validation_log(self, phase: int) -> Path:
        return self.folder / f"phase{phase}_validation.csv"

    def weights(self, phase: int) -> Path:
        """Where `densegcrf train` leaves this phase's result."""
        return self.folder / f"phase{phase}.caffemodel"

    def stock_weights(self, phase: int) -> Path:
        """Where `caffe train` leaves it, as the phase's solver says."""
        path = self.solver(phase)
        text = re.sub("#.*", "", path.read_text("utf-8-sig", "replace")) if path.exists() else ""
        last = re.search(r"\bmax_iter\s*:\s*(\d+)", text)
        prefix = re.search(r"""\bsnapshot_prefix\s*:\s*["'](.*?)["']""", text)
        return self.folder / f"{prefix and prefix[1]}_iter_{last and last[1]}.caffemodel"

    def finished(self, phase: int) -> Path | None:
        """The phase's result, if either command has finished it."""
        return next(filter(Path.exists, (self.weights(phase), self.stock_weights(phase))), None)

    def unfinished(self) -> list[int]:
        """The phases that are left to train."""
        phases = () if self.finished(2) else self.settings().phases
        return [phase for phase in phases if not self.finished(phase)]

    def final_weights(self) -> Path:
        """Those to predict with, in a run or in an export."""
        self.settings()
        path, stock = self.finished(2) or self.exported_weights, self.stock_weights(2)
        if not path.exists():
            raise self._unfinished(self.unfinished()[0])
        if stock.exists() and stock.stat().st_mtime > path.stat().st_mtime:
            log.warning(f"{path} is used. To use the newer {stock}, move that file away.")
        return path

    def start(self, phase: int) -> Path:
        """The weights that the unary stream begins this phase with."""
        if phase == 1 or 1 not in self.settings().phases:
            return self.initial_weights
        path = self.finished(1)
        if path is None:
            raise self._unfinished(1)
        return path

    def _unfinished(self, phase: int) -> InputError:
        remedy = "Run its `densegcrf train` command again to resume it."
        if state := self.latest_snapshot(phase, stock=True)[1]:
            remedy = f"Resume it with:\n  {self._caffe_train(phase, '--snapshot', [state], None)}"
        return InputError(f"{self.folder} hasn't finished phase {phase}. {remedy}")

    def settings(self) -> Settings:
        if not self.settings_file.is_file():
            raise InputError(
                f"{self.folder} is not a run folder: it has no {self.settings_file.name}. Name "
                "the folder that `densegcrf train` got as --out."
            )
        return Settings.read(self.settings_file)

    def check_fits(self, settings: Settings) -> None:
        """Refuses a run with other settings."""
        if self.settings_file.exists():
            changes = self.settings().differences(settings)
            if changes:
                raise InputError(
                    f"{self.folder} holds a run with other settings: {'; '.join(changes)}. "
                    "Repeat its settings to resume it, or choose another --out."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ownership.claimed(self.folder, "run"):
            atomic.sweep(self.snapshots)
            yield

    def latest_snapshot(self, phase: int, stock: bool = False) -> tuple[int, Path | None]:
        """Its iteration, and its solver state."""
        states = (self.caffe_output if stock else self.snapshots).glob(
            f"phase{phase}_iter_*.solverstate"
        )
        return max(
            ((int(path.stem.rpartition("_")[2]), path) for path in states), default=(0, None)
        )

    def stock_commands(self, gpu: int | None) -> list[str]:
        """Shell commands that train both phases with the stock caffe binary, from any folder."""
        weights, commands = [self.initial_weights], []
        for phase in self.settings().phases:
            commands.append(self._caffe_train(phase, "--weights", weights, gpu))
            weights.append(self.finished(phase) or self.stock_weights(phase))
        return commands

    def _caffe_train(self, phase: int, flag: str, files: list[Path], gpu: int | None) -> str:
        names = ",".join(os.path.relpath(file, self.folder) for file in files)
        command = caffe_train(["--solver", self.solver(phase).name, flag, names], gpu)
        return f"(cd {shlex.quote(str(self.folder))} && {command})"
