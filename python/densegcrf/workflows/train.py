"""The main job: generate a run, train both phases, and score it."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any, NamedTuple, Sequence

from densegcrf import atomic
from densegcrf.data.dataset import Dataset
from densegcrf.data.lists import list_text
from densegcrf.errors import InputError
from densegcrf.evaluation import report, validate
from densegcrf.inference.scores import Method
from densegcrf.metrics import metric_for
from densegcrf.nets import loading
from densegcrf.nets.costs import Costs
from densegcrf.recipes import Recipe
from densegcrf.runs import contents, curves
from densegcrf.runs import phases as driver
from densegcrf.runs.run import PHASES, Run
from densegcrf.runtime.devices import Device
from densegcrf.training import prepare
from densegcrf.training.stepper import Stepper
from densegcrf.workflows.segmenter import Segmenter, input_size

log = logging.getLogger(__name__)
_SAMPLES_PER_VALIDATED_IMAGE = 20  # So that validation adds about 5% to the time.
_MIN_VALIDATED = 10


class Job(NamedTuple):
    """The arguments of `train`, and of a study."""

    data: Dataset
    recipe: Recipe
    out: Path
    device: Device
    phase1: Path | None
    control: bool
    trust: bool


def train(
    data: Dataset,
    recipe: Recipe,
    out: Path,
    device: Device | None = None,
    phase1: Path | None = None,
    control: bool = False,
    trust: bool = False,
) -> dict[str, Any] | None:
    """Trains, or resumes. Returns the scores on the validation images, if there are any.

    Args:
        phase1: A run folder or a .caffemodel, whose unary stream takes the place of phase 1.
        control: Also train the unary stream alone for phase 2's iterations, in OUT/control.
        trust: The model that it starts from may bring layers that run code.
    """
    if control and (recipe.joint or recipe.crf == "none"):
        raise InputError("a control needs a CRF that is trained in two phases. Leave it out.")
    device = device or Device.choose()
    run = prepare.generate(data, recipe, out, phase1, device, trust)
    if run.unfinished():
        commands = run.stock_commands(device.gpu)
        log.info("\n  ".join(["The stock caffe binary trains this run with:", *commands]))
    report.check_target(run.report)
    if phase1 and not run.log(2).exists():
        _show_first_score(run, data, device)
    fit(run, data, device)
    if control:
        other = prepare.generate(data, recipe.control(), out / validate.CONTROL, out, device, True)
        log.info("Training the control")
        fit(other, data, device)
        curves.plot(run, other)
    if not data.validation:
        return None
    scores = validate.evaluate_run(
        run.folder, data.validation, device=device, report_file=run.report, trust=True
    )
    atomic.write_json(run.scores_file, scores)
    return scores


def fit(run: Run, data: Dataset, device: Device, phases: Sequence[int] = PHASES) -> None:
    """Trains what is left of these phases, and validates and plots as it goes."""
    recipe = run.settings().recipe
    checks = sum(map(driver.validation_count, recipe.iterations))
    count = recipe.batch * sum(recipe.iterations) // (checks * _SAMPLES_PER_VALIDATED_IMAGE)
    pairs = validate.spread(data.validation, max(count, _MIN_VALIDATED)) if data.validation else []
    if data.validation:
        if run.unfinished():
            _check_validation_fits(run, data, device)
        atomic.write_text(run.validation_list, list_text(data.validation))
        seen = contents.count_seen(run, {pair: data.contents[pair] for pair in data.validation})
        if seen and run.unfinished():
            log.warning(f"{seen} of the validation images are trained on, here or before.")

    def score(phase: int, stepper: Stepper) -> float:
        segmenter = Segmenter(run.folder, device, phase == 1 and not recipe.joint, stepper)
        rows = validate.measure(segmenter, pairs, [Method()])[0].rows
        return float(metric_for(data.task).headline(rows.mean(0)))

    watch = driver.Watch(score if pairs else None, lambda: curves.plot(run))
    driver.train(run, device, watch, phases)


def _check_validation_fits(run: Run, data: Dataset, device: Device) -> None:
    max_pixels = Costs.of(loading.read_net(run.deploy_net), run.deploy_net).max_pixels(device)
    try:
        input_size(run.settings().recipe, data.largest, max_pixels)
    except InputError as error:
        raise InputError(f"a validation image is too large: {error}") from None


def _show_first_score(run: Run, data: Dataset, device: Device) -> None:
    """So that a model which doesn't suit the data is seen before hours are spent on it."""
    pairs = validate.spread(data.validation or data.training, 200)
    segmenter = Segmenter(run.folder, device, unary=True, weights=run.initial_weights)
    metric = metric_for(data.task)
    rows = validate.measure(segmenter, pairs, [Method()])[0].rows
    score = metric.show(float(metric.headline(rows.mean(0))))
    log.info(
        f"Phase 1 is skipped. Its weights score {score} "
        f"{metric.title} on {len(pairs)} {'validation' if data.validation else 'training'} images."
    )
