"""One phase's solver, on one rank of a team."""

from __future__ import annotations

import gc
import logging
import math
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Sized

import numpy as np

from densegcrf.errors import InputError, TrainingError
from densegcrf.nets import caffemodel, deploy, loading, trial
from densegcrf.nets.network import CaffeNetwork
from densegcrf.nets.parameters import learns, owners
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.runtime.team import TEAM
from densegcrf.training import snapshots

log = logging.getLogger(__name__)
_GPU_CHECK_INTERVAL = 100  # There, checking the weights copies them all.


class Stepper:
    """A `Trainer`. Until it is closed, the current folder is the run's, where its paths start.

    Attributes:
        options: The solver's prototxt. pycaffe shows little of it.
        prefix: Of the names under which the solver writes a snapshot.
    """

    def __init__(self, run: Run, phase: int, device: Device) -> None:
        self._run, self._phase, self._device, self._stack = run, phase, device, ExitStack()
        with self._stack:  # Undone at once only if the rest fails.
            self._stack.callback(os.chdir, Path.cwd())
            os.chdir(run.folder)
            self._set_up(run, phase, device)
            self._stack = self._stack.pop_all()

    def _set_up(self, run: Run, phase: int, device: Device) -> None:
        self.options = loading.read_solver(run.solver(phase))
        self.total, self.interval = self.options.max_iter, self.options.snapshot
        check_batch(self.options.iter_size)
        loading.check_solver(self.options, run.solver(phase))
        self._check_interval = 1 if device.gpu is None else _GPU_CHECK_INTERVAL
        self._share = TEAM.share(self.options.iter_size)
        scratch = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="densegcrf-"))
        self.prefix = f"{scratch}/link"
        net = self.layers = loading.read_net(run.folder / self.options.net, "loss")
        if net.layer[0].python_param.layer != "SegmentationData":
            raise InputError(
                f"{self.options.net} doesn't start with its own data layer, which `train` needs. "
                "Restore that, or use the `caffe train` commands."
            )
        self.solver = loading.solver(self._own_options(), net, device)
        params = self.solver.net.params
        learners = [layer.name for layer in net.layer if layer.name in params and learns(layer)]
        self._learning = {layer.name: params[layer.name] for layer in owners(net.layer, learners)}
        self._load(run, phase, learners)
        self._losses = _record_losses(self.solver.net)
        self.solver.net.layers[0].seek(self.solver.iter, self.options.iter_size, self._share)
        self._stack.callback(self.solver.net.layers[0].seek)
        if TEAM.size > 1:
            self.solver.add_callback(self._start_share, self._average_gradients)

    @property
    def iteration(self) -> int:
        return int(self.solver.iter)

    def step(self, signals: Sized) -> tuple[float, bool]:
        self._losses.clear()
        self.solver.step(1)
        totals = np.array([sum(self._losses), len(signals)], float)
        TEAM.add(totals)
        loss = totals[0] / self.options.iter_size
        if math.isfinite(loss) and self.solver.iter % self._check_interval == 0:
            self.check_weights()
        return loss, bool(totals[1])

    def check_weights(self) -> None:
        """A gradient that isn't finite has spoilt its weights by now, even if no loss shows it."""
        for name, blobs in self._learning.items():
            if not all(math.isfinite(np.vdot(blob.data, blob.data)) for blob in blobs):
                raise TrainingError(
                    f"the gradient of {name} isn't finite. Lower the learning rate."
                )

    def save(self) -> None:
        self.check_weights()
        if self.iteration < self.total:
            snapshots.save(self._run, self._phase, self.solver, self.prefix)
        else:  # From the net as its prototxt has it, so that the file names no rewrite.
            net = loading.plain_net(self.layers, loading.caffe_pb2.TRAIN)
            net.share_with(self.solver.net)
            snapshots.finish(self._run, self._phase, net)

    def network(self, unary: bool) -> CaffeNetwork:
        settings = self._run.settings()
        net = deploy.inference_net(self.layers, settings.recipe.crop)
        fed = deploy.conventions_of(self.layers, settings.conventions)
        network = CaffeNetwork(net, self.options.net, settings.task, fed, self._device, unary)
        for part in network.parts:
            part.share_with(self.solver.net)
        return network

    def close(self) -> None:
        """Frees the net now, or it would last while the next phase builds its own."""
        self._stack.close()
        del self.solver, self._learning
        gc.collect()

    def _own_options(self) -> Any:
        options = loading.caffe_pb2.SolverParameter()
        options.CopyFrom(self.options)
        options.snapshot, options.snapshot_prefix = 0, self.prefix
        options.snapshot_format = options.BINARYPROTO
        if TEAM.size > 1:
            # Caffe divides by `iter_size`, and ranks whose shares differ must take the same step.
            # So it sees a batch of one, and the callbacks do the rest.
            options.iter_size = 1
            if options.clip_gradients > 0:
                options.clip_gradients /= self.options.iter_size
        return options

    def _start_share(self) -> None:
        net = self.solver.net
        for _ in self._share[1:]:
            net.forward()
            net.backward()

    def _average_gradients(self) -> None:
        for blobs in self._learning.values():
            for gradient in (blob.diff for blob in blobs):
                TEAM.add(gradient)
                gradient *= 1 / self.options.iter_size

    def _load(self, run: Run, phase: int, learners: list[str]) -> None:
        """A layer that the user added to the net starts from its filler, unless that would harm."""
        net, state = self.solver.net, run.latest_snapshot(phase)[1]
        if state:
            try:
                caffemodel.fill(net, caffemodel.read(state.with_suffix(".caffemodel")))
                trial.attempt(lambda: self.solver.restore(str(state)))
            except InputError as error:
                raise InputError(
                    f"{state} is damaged, or was saved from another net or solver: {error}\n"
                    f"Restore it or undo the edit, or delete it to start phase {phase} again."
                ) from None
            self.solver.restore(str(state))
            return
        unloaded = set(net.params)
        for path in dict.fromkeys([run.initial_weights, run.start(phase)]):
            weights = caffemodel.read(path)
            names = weights.layers.keys() & net.params
            if path != run.initial_weights:  # A file that was cut short may still parse.
                stream = loading.pruned(self.layers, ["unary"]).layer
                names |= {layer.name for layer in stream} & (net.params.keys() - learners)
            caffemodel.fill(net, weights, names)
            unloaded -= weights.layers.keys()
        for name in sorted(unloaded):
            if name not in learners:
                raise TrainingError(
                    f"{name} is frozen, and {run.initial_weights} has no weights for it. Give the "
                    "layer its old name."
                )
            log.warning(f"{name} has no weights, so it starts from its filler.")


def check_batch(batch: int) -> None:
    if batch < TEAM.size:
        raise InputError(
            f"a batch of {batch} can't keep {TEAM.size} ranks busy. Start fewer, or raise --batch."
        )


def _record_losses(net: Any) -> list[float]:
    """A list that gains each forward pass's loss. The blob holds only a batch's last one."""
    losses: list[float] = []
    blob, last_layer = net.blobs["loss"], len(net.layers) - 1
    net.after_forward(
        lambda layer: losses.append(float(blob.data)) if layer == last_layer else None
    )
    return losses
