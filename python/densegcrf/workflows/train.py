"""The main job: generate a run, train both phases, and score it."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

from densegcrf import atomic, ownership
from densegcrf.data.dataset import Dataset
from densegcrf.data.lists import list_text
from densegcrf.errors import InputError
from densegcrf.evaluation import validate
from densegcrf.inference.tiles import TiledSegmenter, padded_size
from densegcrf.recipes import Recipe
from densegcrf.runs import contents, curves, phases
from densegcrf.runs.engine import Trainer
from densegcrf.runs.run import PHASES, Run
from densegcrf.runtime.devices import Device
from densegcrf.workflows.engines import engine_on
from densegcrf.workflows.evaluate import evaluate_run
from densegcrf.workflows.generate import generate
from densegcrf.workflows.segmenter import Segmenter

log = logging.getLogger(__name__)
_SAMPLES_PER_VALIDATED_IMAGE = 20  # So that validation adds about 5% to the time.
_MIN_VALIDATED = 10


@dataclass
class Job:
    """What to train, and where.

    Attributes:
        phase1: A run folder or a .caffemodel, whose unary stream takes the place of phase 1.
        control: Also train the unary stream alone for phase 2's iterations, to compare with.
        trust: The model that it starts from may bring layers that run code.
    """

    data: Dataset
    recipe: Recipe
    out: Path
    device: Device | None = None
    phase1: Path | None = None
    control: bool = False
    trust: bool = False


def train(job: Job) -> dict[str, Any] | None:
    """Trains, or resumes. Returns the scores on the validation images, if there are any."""
    data, recipe, device = job.data, job.recipe, job.device or Device.choose()
    if job.control and (recipe.joint or not recipe.crf_kind):
        raise InputError("a control needs a CRF that is trained in two phases. Leave it out.")
    run, control = generate(data, recipe, job.out, job.phase1, device, job.trust), None
    if run.unfinished():
        commands = run.stock_commands(device.gpu)
        log.info("\n  ".join(["The stock caffe binary trains this run with:", *commands]))
    ownership.check(run.report, "report")
    if job.phase1 and not run.log(2).exists():
        _show_first_score(run, data, device)
    fit(run, data, device)
    if job.control:
        control = generate(data, recipe.control(), run.control, run.folder, device, True)
        log.info("Training the control")
        fit(control, data, device)
    curves.plot(run, control)
    if not data.validation:
        return None
    options: dict[str, Any] = {"device": device, "report_file": run.report, "trust": True}
    scores = evaluate_run(run.folder, data.validation, **options)
    atomic.write_json(run.scores_file, scores)
    return scores


def fit(run: Run, data: Dataset, device: Device, wanted: Sequence[int] = PHASES) -> None:
    """Trains what is left of these phases, and validates as it goes."""
    recipe, engine = run.settings().recipe, engine_on(device)
    checks = sum(map(phases.validation_count, recipe.iterations))
    count = recipe.batch * sum(recipe.iterations) // (checks * _SAMPLES_PER_VALIDATED_IMAGE)
    pairs = validate.spread(data.validation, max(count, _MIN_VALIDATED))
    if pairs:
        atomic.write_text(run.validation_list, list_text(data.validation))
    if pairs and run.unfinished():
        padded_size(data.largest, recipe.size_step, engine.max_pixels(run), "a validation image")
        if seen := contents.count_seen(run, {p: data.contents[p] for p in data.validation}):
            log.warning(f"{seen} of the validation images are trained on, here or before.")

    def score(phase: int, trainer: Trainer) -> float:
        network = trainer.network(unary=phase == 1 and not recipe.joint)
        return validate.headline(TiledSegmenter(network, data.task, recipe.size_step), pairs)

    phases.train(run, engine, score if pairs else None, wanted)


def _show_first_score(run: Run, data: Dataset, device: Device) -> None:
    """So that a model which doesn't suit the data is seen before hours are spent on it."""
    pairs, kind = validate.spread(data.validation or data.training, 200), data.task.kind
    score = validate.headline(Segmenter(run.folder, device, True, run.initial_weights), pairs)
    log.info(
        f"Phase 1 is skipped. Its weights score {kind.show(score)} {kind.title} on {len(pairs)} "
        f"{'validation' if data.validation else 'training'} images."
    )
