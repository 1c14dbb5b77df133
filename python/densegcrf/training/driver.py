"""Drives the two phases through pycaffe."""

from __future__ import annotations

import math
import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from tqdm import tqdm

from densegcrf.errors import TrainingError
from densegcrf.nets import caffemodel, loading
from densegcrf.runtime.devices import Device
from densegcrf.training import logs, snapshots
from densegcrf.training.run import PHASES, Run

_SNAPSHOT_SECONDS = 600


class Watch(NamedTuple):
    """What to do a few times in each phase, and at its end.

    Attributes:
        score: Validates, given the phase and its training net.
        logged: Is called once the logs have that score.
    """

    score: Callable[[int, Any], float] | None = None
    logged: Callable[[], None] = lambda: None


def train(
    run: Run, device: Device, watch: Watch | None = None, phases: Sequence[int] = PHASES
) -> None:
    """Trains whatever is left of a generated run, from its latest snapshot."""
    with run.locked(), _working_in(run.folder):
        for phase in run.settings().phases:
            if phase in phases and not run.weights(phase).exists():
                _Phase(run, phase, device, watch or Watch()).train()


def validation_count(iterations: int) -> int:
    """How often a phase is validated."""
    return min(max(iterations // 300, 1), 20)


class _Phase:
    def __init__(self, run: Run, phase: int, device: Device, watch: Watch) -> None:
        self._run, self._phase, self._watch = run, phase, watch
        # Read here as well as by Caffe, since pycaffe shows few of a solver's options.
        self._options = loading.read_solver(run.solver(phase))
        self._interval = self._options.snapshot
        self._scratch = tempfile.TemporaryDirectory(prefix="densegcrf-")
        self._options.snapshot, self._options.snapshot_prefix = 0, f"{self._scratch.name}/link"
        self._options.snapshot_format = self._options.BINARYPROTO
        net = loading.read_net(run.folder / self._options.net)
        self._solver = loading.solver(self._options, net, device)
        params = self._solver.net.params
        self._learning = {
            layer.name: params[layer.name]
            for layer in net.layer
            if layer.name in params and (not layer.param or any(p.lr_mult for p in layer.param))
        }

    def train(self) -> None:
        run, phase, solver = self._run, self._phase, self._solver
        state = snapshots.latest(run, phase)
        if state:
            caffemodel.fill(solver.net, caffemodel.read(state.with_suffix(".caffemodel")))
            solver.restore(str(state))
            print(f"Resuming phase {phase} at iteration {solver.iter}", file=sys.stderr)
        else:
            self._load_start()
        data = solver.net.layers[0]
        data.seek(solver.iter * self._options.iter_size)
        try:
            self._iterate()
        except (ValueError, RuntimeError) as error:  # The CRF layers' errors are of these types.
            raise TrainingError(f"phase {phase}, iteration {solver.iter}: {error}") from error
        except OSError as error:
            kept = snapshots.latest_iteration(run, phase)
            raise TrainingError(
                f"can't write to {run.folder}: {error.strerror}. Once that is mended, the same "
                f"command resumes phase {phase} at iteration {kept}."
            ) from error
        finally:
            data.seek(0)
            self._scratch.cleanup()

    def _load_start(self) -> None:
        """A layer that the user added to the net starts from its filler, unless that would harm."""
        net = self._solver.net
        loaded: set[str] = set()
        for path in dict.fromkeys([self._run.initial_weights, self._run.start(self._phase)]):
            weights = caffemodel.read(path)
            caffemodel.fill(net, weights, weights.layers.keys() & net.params)
            loaded.update(weights.layers)
        for name in net.params.keys() - loaded:
            if name not in self._learning:
                raise TrainingError(
                    f"{name} is frozen, and {self._run.initial_weights} has no weights for it. "
                    "Give the layer its old name."
                )
            print(f"{name} has no weights, so it starts from its filler.", file=sys.stderr)

    def _iterate(self) -> None:
        run, phase, solver, total = self._run, self._phase, self._solver, self._options.max_iter
        losses = _record_losses(solver.net)
        logs.rewind(run.log(phase), "iteration,loss,seconds", solver.iter)
        logs.rewind(run.validation_log(phase), "iteration,score", solver.iter)
        count = validation_count(total)
        checkpoints = {total * part // count for part in range(1, count + 1)}
        progress = tqdm(
            desc=f"phase {phase}",
            initial=solver.iter,
            total=total,
            mininterval=0.5 if sys.stderr.isatty() else 30,
            smoothing=0.05,
        )
        shown: dict[str, str] = {}
        average, saved = None, time.monotonic()
        with progress, _deferred_signals() as signals:
            while solver.iter < total:
                loss = self._step(losses)
                average = loss if average is None else 0.95 * average + 0.05 * loss
                if solver.iter in checkpoints and not signals:
                    shown.update(self._check())
                progress.set_postfix(shown, loss=f"{average:.3f}", refresh=False)
                progress.update()
                due = self._interval and solver.iter % self._interval == 0
                if solver.iter >= total:
                    snapshots.finish(run, phase, solver)
                elif due or signals or time.monotonic() > saved + _SNAPSHOT_SECONDS:
                    snapshots.save(run, phase, solver, self._options.snapshot_prefix)
                    saved = time.monotonic()
                    if signals:
                        break
            else:
                if not run.weights(phase).exists():  # The solver's max_iter was lowered.
                    snapshots.finish(run, phase, solver)
        if signals:
            raise KeyboardInterrupt(
                f"saved phase {phase} at iteration {solver.iter}; the same command resumes"
            )

    def _check(self) -> dict[str, str]:
        """Returns what to show beside the progress bar."""
        shown = {}
        if self._watch.score:
            score = self._watch.score(self._phase, self._solver.net)
            logs.append(self._run.validation_log(self._phase), f"{self._solver.iter},{score:.6g}")
            shown["validation"] = f"{score:.3f}"
        self._watch.logged()
        return shown

    def _step(self, losses: list[float]) -> float:
        started = time.perf_counter()
        losses.clear()
        self._solver.step(1)
        loss = sum(losses) / len(losses)
        if not math.isfinite(loss):
            raise TrainingError(f"the loss is {loss}. Lower the learning rate.")
        # A gradient that isn't finite has spoilt its weights by now, even if no loss shows it.
        for name, blobs in self._learning.items():
            if not all(
                math.isfinite(values.dot(values)) for values in (b.data.ravel() for b in blobs)
            ):
                raise TrainingError(
                    f"the gradient of {name} isn't finite. Lower the learning rate."
                )
        seconds = time.perf_counter() - started
        logs.append(self._run.log(self._phase), f"{self._solver.iter},{loss:.6g},{seconds:.3f}")
        return loss


def _record_losses(net: Any) -> list[float]:
    """A list that gains each forward pass's loss. The blob holds only a batch's last one."""
    losses: list[float] = []
    blob, last_layer = net.blobs["loss"], len(net.layers) - 1
    net.after_forward(
        lambda layer: losses.append(float(blob.data)) if layer == last_layer else None
    )
    return losses


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that training can stop between iterations and save."""
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if is_main else ())
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """Caffe reads the solvers' paths from the current folder."""
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
