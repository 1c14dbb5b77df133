"""The two phases, with their logs, validation, snapshots and stopping, over any engine."""

from __future__ import annotations

import logging
import math
import signal
import sys
import threading
import time
from contextlib import contextmanager
from typing import Callable, Iterator, Sequence

from tqdm import tqdm

from densegcrf.errors import TrainingError
from densegcrf.runs import curves, logs
from densegcrf.runs.engine import Engine, Trainer
from densegcrf.runs.run import PHASES, Run
from densegcrf.runtime.team import TEAM

log = logging.getLogger(__name__)
_SNAPSHOT_SECONDS = 600
Validation = Callable[[int, Trainer], float]  # Scores the present weights, given the phase.


def train(
    run: Run, engine: Engine, validate: Validation | None = None, phases: Sequence[int] = PHASES
) -> None:
    """Trains whatever is left of a generated run, from its latest snapshot. Rank 0 calls this."""
    with run.locked():
        for phase in filter(run.finished, phases):
            log.info(f"Phase {phase} has finished already, in {run.finished(phase)}.")
        for phase in (phase for phase in run.unfinished() if phase in phases):
            TEAM.announce((run.folder, phase))
            with _training(run, phase, engine) as trainer:
                _lead(run, phase, trainer, validate)


def follow(engine: Engine) -> None:
    """The other ranks help with each phase that rank 0 announces, until it announces None."""
    with _deferred_signals() as signals:
        for folder, phase in iter(TEAM.announce, None):
            with _training(Run(folder), phase, engine) as trainer:
                while trainer.iteration < trainer.total and not trainer.step(signals)[1]:
                    pass


def validation_count(iterations: int) -> int:
    """How often a phase is validated."""
    return min(max(iterations // 150, 1), 20)


@contextmanager
def _training(run: Run, phase: int, engine: Engine) -> Iterator[Trainer]:
    with engine.trainer(run, phase) as trainer:
        try:
            yield trainer
        except (ValueError, RuntimeError) as error:  # The CRF layers' errors are of these types.
            raise TrainingError(f"phase {phase}, iteration {trainer.iteration}: {error}") from error
        except OSError as error:
            raise TrainingError(
                f"can't write to {run.folder}: {error.strerror}. Once that is mended, the same "
                f"command resumes phase {phase} at iteration {run.latest_snapshot(phase)[0]}."
            ) from error


def _lead(run: Run, phase: int, trainer: Trainer, validate: Validation | None) -> None:
    done, total, count = trainer.iteration, trainer.total, validation_count(trainer.total)
    if done:
        log.info(f"Resuming phase {phase} at iteration {done}")
    logs.rewind(run.log(phase), "iteration,loss,seconds", done)
    logs.rewind(run.validation_log(phase), "iteration,score", done)
    checkpoints = {total * part // count for part in range(1, count + 1)}
    pause = 0.5 if sys.stderr.isatty() else 30
    progress = tqdm(None, f"phase {phase}", total, initial=done, mininterval=pause, smoothing=0.05)
    shown: dict[str, str] = {}
    average, saved, stopping = None, time.monotonic(), False
    with progress, _deferred_signals() as signals:
        while done < total and not stopping:
            started = time.perf_counter()
            (loss, stopping), done = trainer.step(signals), trainer.iteration
            if not math.isfinite(loss):
                raise TrainingError(f"the loss is {loss}. Lower the learning rate.")
            logs.append(run.log(phase), f"{done},{loss:.6g},{time.perf_counter() - started:.3f}")
            if done in checkpoints and not stopping:
                if validate:
                    score = validate(phase, trainer)
                    logs.append(run.validation_log(phase), f"{done},{score:.6g}")
                    shown["validation"] = f"{score:.3f}"
                if done < total:
                    curves.plot(run)
            due = trainer.interval and done % trainer.interval == 0
            if done < total and (due or stopping or time.monotonic() > saved + _SNAPSHOT_SECONDS):
                trainer.save()
                saved = time.monotonic()
            average = loss if average is None else 0.95 * average + 0.05 * loss
            if not stopping:  # The terminal may have gone.
                progress.set_postfix(shown, loss=f"{average:.3f}", refresh=False)
                progress.update()
        if done >= total:
            trainer.save()
    if stopping or signals:
        raise KeyboardInterrupt(
            f"saved phase {phase} at iteration {done}; the same command resumes"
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
