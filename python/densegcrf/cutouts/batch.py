"""Turns a folder of photos and their boxes into labels and a list that `train` reads."""

from __future__ import annotations

import hashlib
import itertools
import json
import logging
import multiprocessing
import os
import re
import signal
import threading
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Sequence

from tqdm import tqdm

from densegcrf import atomic, ownership
from densegcrf.cutouts.annotations import Annotation, read_annotations
from densegcrf.cutouts.box_labels import BoxedPhoto, Outcome
from densegcrf.cutouts.methods import Cutter
from densegcrf.data import images
from densegcrf.data.classes import is_background
from densegcrf.data.lists import Pair, list_text
from densegcrf.data.text import some
from densegcrf.errors import DenseGCRFError, InputError
from densegcrf.runtime import hardware
from densegcrf.tasks import IGNORE

LIST, CLASSES, PROBLEMS = "train.txt", "classes.txt", "problems.txt"
_STATE = ".cutout.json"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    """What became of the photos.

    Attributes:
        classes: The labels' names.
        states: How many were "made" now, were "current" already, were "kept" since their labels
            had been edited, or had "failed".
        errors: The rows and files that couldn't be used.
        notes: What else the user should look at.
    """

    classes: list[str]
    states: Counter[str]
    errors: list[str]
    notes: list[str]


def boxes_to_masks(
    folder: Path,
    boxes: Path,
    out: Path,
    method: Cutter = Cutter(),  # noqa: B008 (it is frozen)
    classes: Sequence[str] | None = None,
    workers: int | None = None,
    overlays: bool = False,
    drawn_on: str = "",
) -> Summary:
    """Writes OUT/labels/STEM.png, the list, the class file, and a file of any problems.

    `boxes` is a CSV file or a folder of VOC XML. `classes` names the labels in order, background
    first; without it they are taken from the boxes. Labels that are up to date are left alone.
    """
    if workers is not None and workers < 1:
        raise InputError(f"--jobs must be 1 or more, not {workers}.")
    photos = _Photos(folder, (boxes.name.lower(), out.name.lower(), ".xml"))
    errors, by_photo = [], defaultdict(list)
    for row in read_annotations(boxes):
        try:
            by_photo[photos.find(row.images)].append(row)
        except InputError as error:
            errors.append(f"{row.where}: {row.error or error}")
    found = [row for rows in by_photo.values() for row in rows]
    if all(row.error for row in found):
        errors += [f"{row.where}: {row.error}" for row in found]
        raise InputError(f"{boxes} has no box that can be used.{some(errors)}")
    if unboxed := sorted(photos.all - set(by_photo)):
        log.warning(f"{len(unboxed)} photos have no box, and are left out:{some(unboxed)}")
    classes = classes and _with_background(classes, found)

    list_text([Pair(out, out)])  # Refuses a name that no list can hold.
    with ownership.claimed(out, "set of cut-outs", (LIST, CLASSES, PROBLEMS, "labels", "overlays")):
        target = _Folder(out)
        names = list(classes or target.classes + _new_classes(found, target.classes))
        if len(names) < 2:
            raise InputError(f"{boxes} has no box of any object. Check the file.")
        numbers = {name.casefold(): label for label, name in enumerate(names)}
        numbers["ignore"] = IGNORE
        jobs = []
        for photo, rows in sorted(by_photo.items()):
            labelled = [(row, numbers.get(row.name.casefold(), IGNORE)) for row in rows]
            errors += [
                f"{row.where}: {row.name!r} is not one of the classes. Correct it, or add it."
                for row in rows
                if row.corners and row.name.casefold() not in numbers
            ]
            name = f"{photo.stem}.png"
            overlay = out / "overlays" / name if overlays else None
            jobs.append(
                BoxedPhoto(photo, labelled, method, out / "labels" / name, overlay, drawn_on)
            )
        target.start(names, overlays)
        outcomes = _run(jobs, workers or hardware.cores())

        done = [job for job, outcome in zip(jobs, outcomes) if outcome.state != "failed"]
        errors += [error for outcome in outcomes for error in outcome.errors]
        notes = [note for outcome in outcomes for note in outcome.notes]
        target.write(LIST, list_text([Pair(job.photo, job.labels) for job in done]))
        target.write(PROBLEMS, "".join(f"{line}\n" for line in errors + notes))
        states = Counter(outcome.state for outcome in outcomes)
        return Summary(names, states, errors, notes + target.notes)


def _with_background(classes: Sequence[str], rows: list[Annotation]) -> Sequence[str]:
    """Label 0 is all that is outside the masks. A detector's list of classes has no such line."""
    first = classes[0]
    boxed = any(row.name.casefold() == first.casefold() for row in rows)
    if is_background(first) or (first == "0" and not boxed):
        return classes
    if not boxed or any(map(is_background, classes)) or len(classes) == IGNORE:
        raise InputError(
            f"is the first class, {first!r}, an object or the background? Start the class file "
            f"with the line `background`, and name at most {IGNORE - 1} objects after it."
        )
    return ["background", *classes]


def _new_classes(rows: list[Annotation], known: list[str]) -> list[str]:
    """They go after the known ones, so that no label changes its meaning."""
    names: dict[str, str] = {}
    for row in rows:
        names.setdefault(row.name.casefold(), row.name)
    for name in ("", "ignore", *known):
        names.pop(name.casefold(), None)
    if len(known) + len(names) > IGNORE:
        raise InputError(f"the boxes have over {IGNORE - 1} classes. Merge some.")
    order = sorted(names, key=lambda name: re.sub("[0-9]+", lambda n: n[0].zfill(20), name))
    return [names[name] for name in order]


class _Photos:
    """Finds a photo by its path, its name or its stem."""

    def __init__(self, folder: Path, expected: tuple[str, ...]) -> None:
        self._folder = folder
        self._named: dict[str, list[Path]] = defaultdict(list)
        self._stems: dict[str, Path] = {}
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. With --boxes, name the photos' folder.")
        try:
            self.all = set(images.in_folder(folder, expected=expected))
        except InputError:  # The rows may name photos in folders below it.
            self.all = set()
        for path in sorted(self.all):
            for name in (path.name, path.stem):
                self._named[name.casefold()].append(path)

    def find(self, names: Sequence[str]) -> Path:
        for name in filter(None, names):
            path = self._folder / name.replace("\\", "/")
            exact = path.suffix.lower() in images.SUFFIXES and os.path.isfile(path)  # noqa: PTH113
            paths = [path] if exact else self._named.get(PureWindowsPath(name).name.casefold(), [])
            if len(paths) > 1:
                raise InputError(f"{name!r} may be {paths[0]} or {paths[1]}. Give its full name.")
            if paths:
                return self._claim(paths[0])
        raise InputError(f"{self._folder} has no photo called {next(iter(names), '')!r}. Check it.")

    def _claim(self, path: Path) -> Path:
        """Labels are named by stem, so each stem is one photo's."""
        if path.stem not in self._stems:
            list_text([Pair(path, path)])  # Refuses a name that no list can hold.
        first = self._stems.setdefault(path.stem, path)
        if first != path and not first.samefile(path):
            raise InputError(f"{first} and {path} have the same stem. Rename one.")
        return first


class _Folder:
    """The output folder. It remembers its classes, and each text as it was written."""

    def __init__(self, path: Path) -> None:
        state = path / _STATE
        self._path = path
        self.notes: list[str] = []
        self.classes: list[str] = ["background"]
        self._digests: dict[str, str] = {}
        if state.exists():
            self.classes, self._digests = json.loads(state.read_text(encoding="utf-8"))

    def start(self, classes: list[str], overlays: bool) -> None:
        self.classes = classes
        self._save()
        quoted = (
            '"' + name.replace('"', '""') + '"' if re.search('[#,;"]', name) else name
            for name in classes
        )
        self.write(CLASSES, "".join(f"{name}\n" for name in quoted))
        for name in ("labels", "overlays")[: 1 + overlays]:
            (self._path / name).mkdir(exist_ok=True)

    def write(self, name: str, text: str) -> None:
        """A file that the user has edited is moved aside, unless there is nothing new to write."""
        path, data = self._path / name, text.encode(errors="replace")
        digest, last = hashlib.sha256(data).hexdigest(), self._digests.get(name)
        if path.exists():
            if digest == last:
                return
            if hashlib.sha256(path.read_bytes()).hexdigest() not in (last, digest):
                spares = (path.with_name(f"{path.stem}-edited-{n}.txt") for n in itertools.count(1))
                spare = path.rename(next(spare for spare in spares if not spare.exists()))
                self.notes.append(f"{path} had been edited, and that version is now {spare}.")
        if text:
            atomic.write_text(path, data.decode())
        else:
            path.unlink(missing_ok=True)
        self._digests[name] = digest
        self._save()

    def _save(self) -> None:
        atomic.write_json(self._path / _STATE, [self.classes, self._digests])


def _run(jobs: list[BoxedPhoto], workers: int) -> list[Outcome]:
    with ProcessPoolExecutor(min(workers, len(jobs)), initializer=_start_worker) as pool:
        futures = [pool.submit(job.run) for job in jobs]
        try:
            return [
                future.result() for future in tqdm(futures, "cutting", leave=False, disable=None)
            ]
        except BrokenProcessPool:
            raise DenseGCRFError(
                "a worker was killed, perhaps for want of memory. Run again, with fewer --jobs."
            ) from None
        except KeyboardInterrupt:
            raise KeyboardInterrupt("run the same command to resume.") from None
        finally:
            for future in futures:
                future.cancel()


def _start_worker() -> None:
    """A worker finishes its photo after Ctrl-C, but doesn't outlive its parent."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
