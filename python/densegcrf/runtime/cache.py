"""The user's cache folder, which holds Caffe and the builds of the plugin."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
from pathlib import Path
from typing import Callable, Iterable

_FINISHED = ".finished"

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    if os.environ.get("DENSEGCRF_CACHE"):
        return Path(os.environ["DENSEGCRF_CACHE"]).expanduser().resolve()
    import platformdirs

    return platformdirs.user_cache_path("densegcrf").resolve()


def entry(kind: str, ingredients: Iterable[bytes]) -> Path:
    """The folder for whatever is made from these ingredients, so that nothing stale is used."""
    digest = hashlib.sha256()
    for ingredient in ingredients:
        digest.update(hashlib.sha256(ingredient).digest())
    return cache_folder() / f"{kind}-{digest.hexdigest()[:12]}"


def is_finished(folder: Path) -> bool:
    return (folder / _FINISHED).exists()


def make_once(folder: Path, make: Callable[[Path], None]) -> None:
    """Calls `make` on an empty folder, unless an earlier call finished.

    A second process waits for the first, and an interrupted attempt is thrown away. The folder
    is filled in place, because a conda environment can't be moved.
    """
    if is_finished(folder):
        return
    import filelock

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(f"{folder}.lock")
    try:
        held = lock.acquire(timeout=0)
    except filelock.Timeout:
        log.warning("Waiting for another densegcrf set-up to finish...")
        held = lock.acquire()
    with held:
        if not is_finished(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / _FINISHED).touch()
