"""Labels image files with any segmenter."""

from __future__ import annotations

import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from densegcrf import atomic, ownership
from densegcrf.data import images
from densegcrf.errors import InputError
from densegcrf.inference import coupling
from densegcrf.inference.scores import Method
from densegcrf.inference.segmenter import AnySegmenter
from densegcrf.tasks import Task

ARCHIVE = "results.tgz"
BESIDE = ("overlays", "coupling", "probabilities", ARCHIVE)  # What may lie beside the labels.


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


def check_targets(files: Mapping[str, Path], out: Path, task: Task, outputs: Outputs) -> None:
    """Refuses to replace anything but an earlier prediction. `files` are the photos, by stem."""
    if outputs.archive and task.coding != "indices":
        raise InputError("the VOC server takes class indices, and this run's labels are coded.")
    folders = {"", "overlays", task.kind.folder, "coupling" if outputs.coupling else ""}
    photos = {file.resolve() for file in files.values()}
    for stem in files:
        for target in (out / folder / f"{stem}.png" for folder in sorted(folders)):
            ownership.check(target, "" if target.resolve() in photos else "prediction")
        if outputs.probabilities:
            ownership.check(out / f"probabilities/{stem}.npy", "prediction", out / f"{stem}.png")
    if outputs.archive and not _archived(out):
        ownership.check(out / ARCHIVE, "prediction")


def label_files(
    segmenter: AnySegmenter,
    files: Mapping[str, Path],
    out: Path,
    method: Method = Method(),  # noqa: B008 (it is frozen)
    outputs: Outputs = Outputs(),
    progress: bool = True,
) -> list[str]:
    """Writes each photo's results in `out`. Returns a message for each that it couldn't label."""
    check_targets(files, out, segmenter.task, Outputs(outputs.probabilities, outputs.coupling))
    if not files.keys().isdisjoint(_archived(out)):
        (out / ARCHIVE).unlink(missing_ok=True)  # It would no longer match the labels beside it.
    failures = []
    for stem, file in tqdm(files.items(), "predicting", leave=False, disable=not progress or None):
        try:
            _label(segmenter, method, file, out, stem, outputs)
        except InputError as error:
            failures.append(str(error) if str(file) in str(error) else f"{file}: {error}")
    return failures


def write_archive(out: Path, stems: list[str], competition: str) -> None:
    folder = f"results/VOC2012/Segmentation/{competition}_cls"
    with atomic.replacing(out / ARCHIVE) as partial, tarfile.open(partial, "w:gz") as archive:
        for stem in stems:
            archive.add(out / f"{stem}.png", f"{folder}/{stem}.png")


def _label(
    segmenter: AnySegmenter, method: Method, file: Path, out: Path, stem: str, outputs: Outputs
) -> None:
    kind, image = segmenter.task.kind, images.read_for(file, segmenter.task.levels)
    result = method(image, segmenter(image))
    pictures = {"": kind.image(result.labels)}
    pictures["overlays"] = Image.fromarray(images.overlay(image, result.labels, kind.palette))
    if kind.folder:
        pictures[kind.folder] = Image.fromarray(kind.prediction(result))
    if outputs.coupling:
        label, response = coupling.coupling(segmenter, result.scores, *outputs.coupling)
        caption = segmenter.task.classes[label]
        pictures["coupling"] = coupling.picture(image, response, *outputs.coupling, caption)
    # An earlier prediction's other files must not stay beside new labels.
    numbers = out / "probabilities" / f"{stem}.npy"
    if ownership.is_ours(out / f"{stem}.png", "prediction"):
        numbers.unlink(missing_ok=True)
        for path in (out / folder / f"{stem}.png" for folder in ("maps", "coupling")):
            if ownership.is_ours(path, "prediction"):
                path.unlink()
    for folder, picture in pictures.items():
        (out / folder).mkdir(parents=True, exist_ok=True)
        images.write_png(out / folder / f"{stem}.png", picture, Software=ownership.PREDICTION)
    if outputs.probabilities:
        write_numbers(numbers, result.probabilities)


def write_numbers(path: Path, values: NDArray[np.float32]) -> None:
    path.parent.mkdir(exist_ok=True)
    with atomic.replacing(path) as partial, partial.open("wb") as stream:
        # Given a real file, NumPy writes it in C, and loses the cause of a failure.
        np.save(SimpleNamespace(write=stream.write), values)


def _archived(out: Path) -> list[str]:
    """The stems in an archive of earlier predictions, if there is one."""
    with suppress(OSError, EOFError, tarfile.TarError), tarfile.open(out / ARCHIVE) as archive:
        labels = [out / Path(name).name for name in archive.getnames()]
        if all(ownership.is_ours(path, "prediction") for path in labels):
            return [path.stem for path in labels]
    return []
