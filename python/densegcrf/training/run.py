"""The run folder: where each of a run's files is."""

from __future__ import annotations

import shlex
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

import filelock

from densegcrf import atomic
from densegcrf.errors import InputError
from densegcrf.runtime.launch import shell_command
from densegcrf.training.settings import TRAINING_LIST, Settings

PHASES = (1, 2)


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
        self.validation_list = self.folder / "val.txt"
        self.curves = self.folder / "curves.png"
        self.report = self.folder / "report.html"
        self.dense_crf_file = self.folder / "dense_crf.json"
        self._lock_file = self.folder / ".lock"

    def train_net(self, phase: int) -> Path:
        return self.folder / f"phase{phase}_train.prototxt"

    def solver(self, phase: int) -> Path:
        return self.folder / f"phase{phase}_solver.prototxt"

    def log(self, phase: int) -> Path:
        return self.folder / f"phase{phase}_log.csv"

    def validation_log(self, phase: int) -> Path:
        return self.folder / f"phase{phase}_validation.csv"

    def weights(self, phase: int) -> Path:
        """Exists once the phase has finished."""
        return self.folder / f"phase{phase}.caffemodel"

    def final_weights(self) -> Path:
        """Those to predict with, in a run or in an export."""
        for path in filter(Path.exists, (self.weights(2), self.exported_weights)):
            return path
        raise InputError(
            f"{self.folder} has no {self.weights(2).name}, so its training hasn't finished. Run "
            "its `densegcrf train` command again to resume."
        )

    def start(self, phase: int) -> Path:
        """The weights that the unary stream begins this phase with."""
        return (
            self.weights(1) if phase == 2 and 1 in self.settings().phases else self.initial_weights
        )

    def snapshot_prefix(self, phase: int) -> str:
        return f"{self.caffe_output.name}/phase{phase}"

    def settings(self) -> Settings:
        if not self.settings_file.is_file():
            raise InputError(
                f"{self.folder} is not a run folder: it has no {self.settings_file.name}. Name "
                "the folder that `densegcrf train` got as --out."
            )
        return Settings.read(self.settings_file)

    def check_fits(self, settings: Settings) -> None:
        """Refuses a folder that holds anything but a run with these very settings."""
        if self.settings_file.exists():
            changes = self.settings().differences(settings)
            if changes:
                raise InputError(
                    f"{self.folder} holds a run with other settings: {'; '.join(changes)}. "
                    "Repeat its settings to resume it, or choose another --out."
                )
        elif self.folder.exists() and any(path.name[0] != "." for path in self.folder.iterdir()):
            raise InputError(f"{self.folder} is neither empty nor a run. Choose another --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self._lock_file).acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(
                f"another process is training in {self.folder}. Wait for it, or stop it."
            ) from None
        with lock:
            for folder in (self.folder, self.snapshots):
                for leftover in folder.glob(
                    f"{atomic.PARTIAL}*"
                ):  # From a process that was killed.
                    leftover.unlink()
            yield

    def stock_commands(self) -> list[str]:
        """Shell commands that train both phases with the stock caffe binary, from any folder."""
        weights = self.initial_weights.name
        commands = []
        settings = self.settings()
        for phase in settings.phases:
            iterations = settings.recipe.iterations[phase - 1]
            commands.append(
                f"(cd {shlex.quote(str(self.folder))} && {shell_command()} run caffe train "
                f"--solver {self.solver(phase).name} --weights {weights})"
            )
            weights += f",{self.snapshot_prefix(phase)}_iter_{iterations}.caffemodel"
        return commands
