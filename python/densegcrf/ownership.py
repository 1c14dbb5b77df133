"""Whether an output is ours to replace. Each kind carries a mark, and nothing unmarked is lost."""

from __future__ import annotations

from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterable, Iterator

from densegcrf import atomic
from densegcrf.errors import InputError

PREDICTION = "densegcrf predict"  # A PNG's Software field.
REPORT = '<!doctype html>\n<html lang="en"><meta name="generator" content="densegcrf">'
# A file's mark is among its first bytes, and a folder's is a file in it.
_FILES = {"prediction": f"tEXtSoftware\0{PREDICTION}", "report": REPORT}
_FOLDERS = {
    "run": "settings.json",
    "demo": ".densegcrf-demo",
    "study": ".densegcrf-study",
    "set of cut-outs": ".cutout.json",
}


def is_ours(path: Path, kind: str) -> bool:
    if kind in _FOLDERS:
        return (path / _FOLDERS[kind]).exists()
    with suppress(OSError), path.open("rb") as stream:
        return kind in _FILES and _FILES[kind].encode() in stream.read(2048)
    return False


def check(path: Path, kind: str = "", beside: Path | None = None) -> None:
    """Refuses a path that holds anything but an earlier output of this kind, if any is named.

    A file that can't carry a mark is vouched for by one `beside` it.
    """
    if not path.exists() or is_ours(beside or path, kind):
        return
    if path.is_dir():
        atomic.sweep(path)
        if all(inner.name.startswith(".") for inner in path.iterdir()):
            return
    state = f"is not an earlier {kind}" if kind else "exists"
    if path.is_dir():
        state = f"is neither empty nor an earlier {kind}" if kind else "isn't empty"
    raise InputError(f"{path} {state}. Delete it, or choose another path.")


@contextmanager
def claimed(folder: Path, kind: str, only: Iterable[str] = ()) -> Iterator[None]:
    """Checks a folder, or `only` these names in it, and keeps other processes out meanwhile."""
    import filelock

    for path in [folder / name for name in only] or [folder]:
        check(path, kind, folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another process is writing {folder}. Wait for it, or stop it.") from None
    with lock:
        if _FOLDERS[kind].startswith(".densegcrf"):  # The other marks have content of their own.
            (folder / _FOLDERS[kind]).touch()
        yield


def write_new(texts: dict[Path, str]) -> None:
    """Writes all the files, or none if that would change one that is there."""
    for path, text in texts.items():
        if path.exists() and path.read_bytes() != text.encode():
            raise InputError(f"{path} exists, and differs. Delete it, or choose another --out.")
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        atomic.write_text(path, text)
