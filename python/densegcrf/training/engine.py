"""Caffe, as an engine."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from densegcrf import atomic
from densegcrf.data.dataset import Dataset
from densegcrf.nets import caffemodel, deploy, loading, prototxts
from densegcrf.nets.costs import Costs
from densegcrf.nets.network import CaffeNetwork
from densegcrf.runs.engine import Draft, Start
from densegcrf.runs.run import Run
from densegcrf.runs.settings import Settings
from densegcrf.runtime.devices import Device
from densegcrf.training import budget, deployed, prepare
from densegcrf.training.stepper import Stepper


@dataclass
class CaffeEngine:
    device: Device

    def draft(
        self, run: Run, settings: Settings, data: Dataset | None, start: Start, training: bool
    ) -> Draft:
        return prepare.draft(run, settings, data, start, self.device if training else None)

    def check(self, run: Run, training: bool) -> None:
        phases = {
            phase: (
                net,
                loading.read_solver(run.solver(phase)).max_iter - run.latest_snapshot(phase)[0],
            )
            for phase, net in deployed.check_edits(run).items()
        }
        budget.check(run.settings(), phases, self.device if training else None, run.folder)

    def max_pixels(self, run: Run) -> int:
        net = loading.factored(loading.read_net(run.deploy_net), self.device)
        return Costs.of(net, run.deploy_net).max_pixels(self.device)

    def trainer(self, run: Run, phase: int) -> closing[Stepper]:
        return closing(Stepper(run, phase, self.device))

    def load(self, run: Run, unary: bool, weights: Path | None, trust: bool) -> CaffeNetwork:
        stored, settings = caffemodel.read(weights or run.final_weights()), run.settings()
        if weights:
            net = deploy.inference_net(deploy.trained_net(stored), settings.recipe.crop)
            fed = stored.conventions
        else:
            net, fed = deployed.predicting_net(run, stored, trust)
        network = CaffeNetwork(net, run.deploy_net, settings.task, fed, self.device, unary)
        for part in network.parts:
            caffemodel.fill(part, stored)
        return network

    def export(self, run: Run, target: Run, trust: bool) -> Settings:
        weights = caffemodel.read(run.final_weights())
        layers, conventions = deployed.predicting_net(run, weights, trust)
        loading.tried(layers, bool, run.deploy_net)
        net = loading.plain_net(loading.unfilled(layers))
        caffemodel.fill(net, weights)
        caffemodel.save(net, target.exported_weights)
        atomic.write_text(target.deploy_net, prototxts.text(layers))
        return replace(run.settings(), conventions=conventions)
