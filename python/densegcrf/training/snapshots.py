"""Keeps a phase's latest snapshot. Caffe writes it to memory, and whole files go to the disk."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from densegcrf import atomic
from densegcrf.nets import caffemodel
from densegcrf.nets.loading import caffe_pb2
from densegcrf.runs.run import Run


def save(run: Run, phase: int, solver: Any, prefix: str) -> None:
    """Writes a snapshot, and only then drops the one before. `prefix` is the solver's."""
    run.snapshots.mkdir(exist_ok=True)
    model = run.snapshots / f"phase{phase}_iter_{solver.iter}.caffemodel"
    with caffemodel.in_memory() as weights, caffemodel.in_memory() as state:
        links = {
            Path(f"{prefix}_iter_{solver.iter}{suffix}"): file[1]
            for suffix, file in ((".caffemodel", weights), (".solverstate", state))
        }
        try:
            for link, target in links.items():
                link.symlink_to(target)
            solver.snapshot()
        finally:
            for link in links:
                link.unlink(missing_ok=True)
        # The state names its weights' file. In protobuf, a field that is appended wins.
        moved = caffe_pb2.SolverState(learned_net=f"{run.snapshots.name}/{model.name}")
        state[0].seek(0, os.SEEK_END)
        state[0].write(moved.SerializeToString())
        state[0].seek(0)
        atomic.copy_durably(weights[0], model)
        atomic.copy_durably(state[0], model.with_suffix(".solverstate"))
    _drop(run, phase, keep=model.stem)


def finish(run: Run, phase: int, net: Any) -> None:
    """A finished phase keeps only its weights."""
    caffemodel.save(net, run.weights(phase))
    _drop(run, phase)


def _drop(run: Run, phase: int, keep: str = "") -> None:
    # States go first, so that none is ever left without its weights.
    for kind in ("solverstate", "caffemodel"):
        for old in run.snapshots.glob(f"phase{phase}_iter_*.{kind}"):
            if old.stem != keep:
                old.unlink()
