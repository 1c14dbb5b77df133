"""What a run was trained on, by content, so that the files may move but not change."""

from __future__ import annotations

import hashlib
import logging
import os
from collections import Counter, defaultdict
from typing import Iterable, List, Mapping, Sequence

import msgspec

from densegcrf import atomic
from densegcrf.data import text
from densegcrf.data.dataset import Content, Dataset
from densegcrf.data.lists import Pair, read_list
from densegcrf.errors import InputError
from densegcrf.runs.run import Run

log = logging.getLogger(__name__)


class _Record(msgspec.Struct):
    training: List[Content]
    inherited: List[str]


def record(run: Run, data: Dataset, inherited: Iterable[str]) -> None:
    """`inherited` has the photos that the run's first weights were trained on."""
    stored = _Record([data.contents[pair] for pair in data.training], sorted(inherited))
    atomic.write_text(run.contents_file, msgspec.json.encode(stored).decode() + "\n")


def in_trained_order(run: Run, data: Dataset) -> list[Pair]:
    """The training pairs, which must be those that the run started on, wherever they are now."""
    if not run.contents_file.exists():
        return _checked_by_name(run, data.training)
    trained, now = _read(run).training, [data.contents[pair] for pair in data.training]
    if Counter(now) != Counter(trained):
        known, photos = set(trained), {photo for photo, _ in trained}
        changed = [pair for pair, content in zip(data.training, now) if content not in known]
        cause = f"it has {len(trained)} images, and there are now {len(now)}"
        if changed:
            first = (
                changed[0].labels if data.contents[changed[0]][0] in photos else changed[0].image
            )
            cause = f"{len(changed)} pairs are new or have changed, such as {first}"
        raise _other_data(run, cause)
    places = defaultdict(list)
    for pair, content in zip(data.training[::-1], now[::-1]):
        places[content].append(pair)
    return [places[content].pop() for content in trained]


def seen_by(run: Run, contents: Mapping[Pair, Content]) -> set[str]:
    """The photos that the run learned from. One in format 1 or 2 knows only their paths, so
    for it they are looked for among these pairs."""
    if run.contents_file.exists():
        stored = _read(run)
        return {*stored.inherited, *(photo for photo, _ in stored.training)}
    if not run.training_list.exists():
        return set()
    paths = {pair.image.resolve() for pair in read_list(run.training_list)}
    return {photo for pair, (photo, _) in contents.items() if pair.image.resolve() in paths}


def count_seen(run: Run, contents: Mapping[Pair, Content]) -> int:
    """How many of these photos the run, or one that it started from, was trained on."""
    seen = seen_by(run, contents)
    return sum(photo in seen for photo, _ in contents.values())


def _read(run: Run) -> _Record:
    return text.read_json(run.contents_file, _Record, "Restore the file.")


def _checked_by_name(run: Run, pairs: list[Pair]) -> list[Pair]:
    """Formats 1 and 2 kept a digest of the paths, and format 2 the paths too."""

    def names(pairs: Sequence[Pair]) -> list[str]:
        return [path.name for pair in pairs for path in pair]

    paths = b"\0".join(os.fsencode(path) for pair in pairs for path in pair)
    if hashlib.sha256(paths).hexdigest()[:16] != run.settings().source_digest and not (
        run.training_list.exists() and names(read_list(run.training_list)) == names(pairs)
    ):
        raise _other_data(run, "its list names other files")
    log.warning(
        "%s is older than the record of its images' content, so only their names were checked. "
        "If you have changed any, train a new run with --init.",
        run.folder,
    )
    return pairs


def _other_data(run: Run, cause: str) -> InputError:
    return InputError(
        f"{run.folder} was trained on other data: {cause}. Choose another --out, and add "
        f"--init {run.folder} to go on from its weights once it has finished."
    )
