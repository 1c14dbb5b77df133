"""Labels image files with a trained run."""

from __future__ import annotations

import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Container, Sequence

import numpy as np
from tqdm import tqdm

from densegcrf import atomic
from densegcrf.data import images, labels
from densegcrf.data.sources import find_images
from densegcrf.errors import InputError
from densegcrf.evaluation.folders import MAPS
from densegcrf.inference import coupling
from densegcrf.inference.scores import Method, best_labels, saliency_map
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.runtime.team import TEAM
from densegcrf.tasks import Task
from densegcrf.workflows.segmenter import Segmenter

ARCHIVE = "results.tgz"


@dataclass(frozen=True)
class Outputs:
    """What to write beside STEM.png, the labels, and overlays/STEM.png.

    Attributes:
        probabilities: probabilities/STEM.npy, L x H x W in float32.
        coupling: A pixel's x and y, for coupling/STEM.png.
        archive: The VOC server's name for a competition and a set, such as "comp6_test".
    """

    probabilities: bool = False
    coupling: tuple[int, int] | None = None
    archive: str | None = None


def predict(
    run: Path | str,
    inputs: Sequence[Path | str],
    out: Path | str,
    unary: bool = False,
    *,
    dense_crf: bool = False,
    outputs: Outputs | None = None,
    root: Path | None = None,
    device: Device | None = None,
    trust: bool = False,
    task: Task | None = None,
) -> int:
    """Writes each image's results in `out`, and returns the number of images.

    `inputs` are image files, folders of them, or lists of ids or paths. A saliency run also
    writes maps/STEM.png. One bad image doesn't stop the others: the error comes at the end. No
    file is replaced unless it is an earlier prediction.
    """
    out, outputs, task = Path(out), outputs or Outputs(), task or Run(run).settings().task
    files = images.by_stem([file for path in inputs for file in find_images(Path(path), root)])
    if outputs.archive and task.coding != "indices":
        raise InputError("the VOC server takes class indices, and this run's labels are coded.")
    folders = [out, out / "overlays"]
    folders += [out / MAPS] * (task.coding == "mask") + [out / "coupling"] * bool(outputs.coupling)
    _check_targets(files, folders, outputs)
    TEAM.collect(None)  # No rank writes until all have checked.
    segmenter = Segmenter(run, device, unary, trust=trust, task=task)
    method = segmenter.method(unary, dense_crf)
    for folder in folders + [out / "probabilities"] * outputs.probabilities:
        folder.mkdir(parents=True, exist_ok=True)
    if not TEAM.rank and _is_archive_of(out / ARCHIVE, files):
        (out / ARCHIVE).unlink()  # It would no longer match the labels beside it.
    own, failures = list(files.values())[TEAM.rank :: TEAM.size], []
    for file in tqdm(own, "predicting", leave=False, disable=bool(TEAM.rank) or None):
        try:
            _predict_file(segmenter, method, file, out, outputs)
        except InputError as error:
            failures.append(str(error) if str(file) in str(error) else f"{file}: {error}")
    failures = [failure for some in TEAM.collect(failures) for failure in some]
    if failures and not TEAM.rank:
        raise InputError(
            "\n  ".join([f"{len(failures)} of {len(files)} images were not labelled:", *failures])
        )
    if outputs.archive and not TEAM.rank:
        _write_archive(out, list(files), outputs.archive)
    return len(files)


def _check_targets(files: dict[str, Path], folders: list[Path], outputs: Outputs) -> None:
    out, sources = folders[0], {file.resolve() for file in files.values()}
    foreign = [
        target
        for target in (folder / f"{stem}.png" for stem in files for folder in folders)
        if target.exists() and (target.resolve() in sources or not images.is_prediction(target))
    ]
    # The other kinds of file can't carry a mark, so the labels beside them vouch for them.
    for stem in files:
        others = [out / "probabilities" / f"{stem}.npy"] * outputs.probabilities
        if not (out / f"{stem}.png").exists():
            foreign += filter(Path.exists, others + [out / ARCHIVE] * bool(outputs.archive))
    if foreign:
        raise InputError(f"{foreign[0]} is not an earlier prediction. Choose another --out.")


def _predict_file(
    segmenter: Segmenter, method: Method, file: Path, out: Path, outputs: Outputs
) -> None:
    task, name = segmenter.task, f"{file.stem}.png"
    image = images.read_for(file, task)
    scores = segmenter(image)
    _drop_earlier(out, file.stem)
    if outputs.coupling:
        label, response = coupling.coupling(segmenter, scores, *outputs.coupling)
        picture = coupling.picture(image, response, *outputs.coupling, task.classes[label])
        images.write_png(out / "coupling" / name, picture, prediction=True)
    wanted = outputs.probabilities or task.coding == "mask"
    probabilities = method.probabilities(image, scores) if wanted else None
    best = method.labels(image, scores) if probabilities is None else best_labels(probabilities)
    images.write_png(out / name, labels.label_image(best, task), prediction=True)
    overlay = images.overlay(image, best, labels.palette(task))
    images.write_image(out / "overlays" / name, overlay, prediction=True)
    if probabilities is not None and task.coding == "mask":
        images.write_image(out / MAPS / name, saliency_map(probabilities), prediction=True)
    if probabilities is not None and outputs.probabilities:
        target = out / "probabilities" / f"{file.stem}.npy"
        with atomic.replacing(target) as partial, partial.open("wb") as stream:
            # Given a real file, NumPy writes it in C, and loses the cause of a failure.
            np.save(SimpleNamespace(write=stream.write), probabilities)


def _drop_earlier(out: Path, stem: str) -> None:
    """An earlier prediction's other files must not stay beside new labels."""
    if images.is_prediction(out / f"{stem}.png"):
        (out / "probabilities" / f"{stem}.npy").unlink(missing_ok=True)
    for path in (out / folder / f"{stem}.png" for folder in (MAPS, "coupling", "overlays")):
        if path.exists() and images.is_prediction(path):
            path.unlink()


def _is_archive_of(path: Path, stems: Container[str]) -> bool:
    """Whether this is an archive of earlier predictions, with one of these among them."""
    with suppress(OSError, EOFError, tarfile.TarError), tarfile.open(path) as archive:
        labels = [path.with_name(Path(name).name) for name in archive.getnames()]
        return any(file.stem in stems for file in labels) and all(map(images.is_prediction, labels))
    return False


def _write_archive(out: Path, stems: list[str], competition: str) -> None:
    folder = f"results/VOC2012/Segmentation/{competition}_cls"
    with atomic.replacing(out / ARCHIVE) as partial, tarfile.open(partial, "w:gz") as archive:
        for stem in stems:
            archive.add(out / f"{stem}.png", f"{folder}/{stem}.png")
