"""Drives the two phases through pycaffe."""

from __future__ import annotations

import math
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from google.protobuf import text_format
from tqdm import tqdm

from densegcrf import atomic
from densegcrf.errors import InputError, TrainingError
from densegcrf.runtime.pycaffe import quiet_caffe
from densegcrf.training import snapshots
from densegcrf.training.run import PHASES, Run

caffe = quiet_caffe()


def train(run: Run) -> None:
    """Trains whatever is left of a generated run, from its latest snapshot."""
    with run.locked(), _working_in(run.folder):
        for phase in PHASES:
            if not run.weights(phase).exists():
                _train_phase(run, phase)


def _train_phase(run: Run, phase: int) -> None:
    options = _read_solver(run.solver(phase))
    solver = caffe.get_solver(run.solver(phase).name)
    state = snapshots.latest(run, phase)
    if state:
        solver.restore(str(state))
        print(f"Resuming phase {phase} at iteration {solver.iter}", file=sys.stderr)
    else:
        for weights in (run.initial_weights, *map(run.weights, range(1, phase))):
            solver.net.copy_from(str(weights))
    data = solver.net.layers[0]
    data.seek(solver.iter * options.iter_size)
    try:
        _iterate(run, phase, solver, options)
    except (ValueError, RuntimeError) as error:  # The CRF layer's errors are of these types.
        raise TrainingError(f"phase {phase}, iteration {solver.iter}: {error}") from error
    finally:
        data.seek(0)


def _iterate(run: Run, phase: int, solver: Any, options: Any) -> None:
    losses = _record_losses(solver.net)
    _rewind_log(run.log(phase), solver.iter)
    progress = tqdm(
        desc=f"phase {phase} ({'unary' if phase == 1 else 'pairwise'})",
        initial=solver.iter,
        total=options.max_iter,
        mininterval=0.5 if sys.stderr.isatty() else 30,
        smoothing=0.05,
    )
    average = None
    with progress, run.log(phase).open("a", buffering=1) as log, _deferred_signals() as signals:
        while True:
            started = time.perf_counter()
            losses.clear()
            solver.step(1)
            loss = sum(losses) / len(losses)
            if not math.isfinite(loss):
                raise TrainingError(f"the loss is {loss}. Lower the learning rate.")
            log.write(f"{solver.iter},{loss:.6g},{time.perf_counter() - started:.3f}\n")
            average = loss if average is None else 0.95 * average + 0.05 * loss
            progress.set_postfix(loss=f"{average:.3f}", refresh=False)
            progress.update()

            finished = solver.iter >= options.max_iter
            written = options.snapshot and solver.iter % options.snapshot == 0
            if written or finished or signals:
                if not written:
                    solver.snapshot()
                snapshots.keep(run, phase, solver, finished)
            if signals:
                raise KeyboardInterrupt(
                    f"saved phase {phase} at iteration {solver.iter}; the same command resumes"
                )
            if finished:
                return


def _read_solver(path: Path) -> Any:
    """Read here as well as by Caffe, since pycaffe shows few of a solver's options."""
    try:
        return text_format.Parse(path.read_bytes(), caffe.proto.caffe_pb2.SolverParameter())
    except text_format.ParseError as error:
        raise InputError(f"{path}:{error} Correct the file.") from None


def _record_losses(net: Any) -> list[float]:
    """A list that gains each forward pass's loss. The blob holds only a batch's last one."""
    losses: list[float] = []
    blob, last_layer = net.blobs["loss"], len(net.layers) - 1
    net.after_forward(
        lambda layer: losses.append(float(blob.data)) if layer == last_layer else None
    )
    return losses


def _rewind_log(path: Path, iteration: int) -> None:
    """Drops the lines for iterations that are about to be repeated."""
    lines = path.read_text().splitlines(keepends=True)[1:] if path.exists() else []
    atomic.write_text(path, "".join(["iteration,loss,seconds\n", *lines[:iteration]]))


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
