"""Keeps a phase's latest snapshot. Caffe writes in place, so only renamed files count as whole."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from densegcrf.errors import TrainingError
from densegcrf.runtime.pycaffe import quiet_caffe
from densegcrf.training.run import Run

caffe_pb2 = quiet_caffe().proto.caffe_pb2


def latest(run: Run, phase: int) -> Path | None:
    """The solver state to resume from."""
    states = run.snapshots.glob(f"phase{phase}_iter_*.solverstate")
    return max(states, key=lambda path: int(path.stem.rpartition("_")[2]), default=None)


def keep(run: Run, phase: int, solver: Any, finished: bool = False) -> None:
    """Takes the snapshot that Caffe has just written, and drops the one before.

    A finished phase keeps only its weights.
    """
    state = run.folder / f"{run.snapshot_prefix(phase)}_iter_{solver.iter}.solverstate"
    model = state.with_suffix(".caffemodel")
    blobs = (blob for layer in solver.net.params.values() for blob in layer)
    if not all(np.isfinite(blob.data).all() for blob in blobs):
        state.unlink()
        model.unlink()
        raise TrainingError("the weights are no longer finite. Lower the learning rate.")
    run.snapshots.mkdir(exist_ok=True)
    if finished:
        model.replace(run.weights(phase))
        state.unlink()
    else:
        # The state names its weights' file. In protobuf, a field that is appended wins.
        moved = caffe_pb2.SolverState(learned_net=f"{run.snapshots.name}/{model.name}")
        with state.open("ab") as stream:
            stream.write(moved.SerializeToString())
        model.replace(run.snapshots / model.name)
        state.replace(run.snapshots / state.name)
    for old in run.snapshots.glob(f"phase{phase}_iter_*"):
        if finished or old.stem != state.stem:
            old.unlink()
