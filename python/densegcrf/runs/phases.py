"""Drives the two phases through pycaffe."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Sequence

from tqdm import tqdm

from densegcrf.errors import TrainingError
from densegcrf.runs import logs
from densegcrf.runs.run import PHASES, Run
from densegcrf.runtime.devices import Device
from densegcrf.runtime.team import TEAM
from densegcrf.training import snapshots
from densegcrf.training.stepper import Stepper

log = logging.getLogger(__name__)
_SNAPSHOT_SECONDS = 600


class Watch(NamedTuple):
    """What to do a few times in each phase, and at its end.

    Attributes:
        score: Validates, given the phase and its stepper.
        logged: Is called once the logs have that score.
    """

    score: Callable[[int, Stepper], float] | None = None
    logged: Callable[[], None] = lambda: None


def train(
    run: Run, device: Device, watch: Watch | None = None, phases: Sequence[int] = PHASES
) -> None:
    """Trains whatever is left of a generated run, from its latest snapshot. Rank 0 calls this."""
    with run.locked():
        for phase in filter(run.finished, phases):
            log.info(f"Phase {phase} has finished already, in {run.finished(phase)}.")
        for phase in run.unfinished():
            if phase in phases:
                TEAM.announce((run.folder, phase))
                with _stepping(run, phase, device) as stepper:
                    _lead(run, phase, stepper, watch or Watch())


def follow(device: Device) -> None:
    """The other ranks help with each phase that rank 0 announces, until it announces None."""
    with _deferred_signals() as signals:
        for folder, phase in iter(TEAM.announce, None):
            with _stepping(Run(folder), phase, device) as stepper:
                stopping = False
                while stepper.solver.iter < stepper.options.max_iter and not stopping:
                    stopping = stepper.step(signals)[1]


def validation_count(iterations: int) -> int:
    """How often a phase is validated."""
    return min(max(iterations // 150, 1), 20)


@contextmanager
def _stepping(run: Run, phase: int, device: Device) -> Iterator[Stepper]:
    with _working_in(run.folder), closing(Stepper(run, phase, device)) as stepper:
        try:
            yield stepper
        except (ValueError, RuntimeError) as error:  # The CRF layers' errors are of these types.
            raise TrainingError(
                f"phase {phase}, iteration {stepper.solver.iter}: {error}"
            ) from error
        except OSError as error:
            kept = snapshots.latest_iteration(run, phase)
            raise TrainingError(
                f"can't write to {run.folder}: {error.strerror}. Once that is mended, the same "
                f"command resumes phase {phase} at iteration {kept}."
            ) from error


def _lead(run: Run, phase: int, stepper: Stepper, watch: Watch) -> None:
    solver, total, interval = stepper.solver, stepper.options.max_iter, stepper.options.snapshot
    if solver.iter:
        log.info(f"Resuming phase {phase} at iteration {solver.iter}")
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
    average, saved, stopping = None, time.monotonic(), False
    with progress, _deferred_signals() as signals:
        while solver.iter < total and not stopping:
            started = time.perf_counter()
            loss, stopping = stepper.step(signals)
            seconds = time.perf_counter() - started
            logs.append(run.log(phase), f"{solver.iter},{loss:.6g},{seconds:.3f}")
            if solver.iter in checkpoints and not stopping:
                if watch.score:
                    score = watch.score(phase, stepper)
                    logs.append(run.validation_log(phase), f"{solver.iter},{score:.6g}")
                    shown["validation"] = f"{score:.3f}"
                watch.logged()
            due = (
                interval and solver.iter % interval == 0
            ) or time.monotonic() > saved + _SNAPSHOT_SECONDS
            if due or stopping or solver.iter >= total:
                stepper.check_weights()
                if solver.iter < total:
                    snapshots.save(run, phase, solver, stepper.prefix)
                else:
                    snapshots.finish(run, phase, stepper.plain_net())
                saved = time.monotonic()
            average = loss if average is None else 0.95 * average + 0.05 * loss
            progress.set_postfix(shown, loss=f"{average:.3f}", refresh=False)
            progress.update()
        if not run.weights(phase).exists() and solver.iter >= total:  # `max_iter` was lowered.
            snapshots.finish(run, phase, stepper.plain_net())
    if stopping or signals:
        raise KeyboardInterrupt(
            f"saved phase {phase} at iteration {solver.iter}; the same command resumes"
        )


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C, SIGTERM and SIGHUP, so that training can save between iterations."""
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        # Under nohup, a hang-up must stay ignored.
        if is_main and (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN)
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
