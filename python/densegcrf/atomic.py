"""Writing files so that a kill or a full disk never leaves half of one."""

from __future__ import annotations

import functools
import json
import os
import platform
import re
import shutil
import time
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Iterator

_MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"
_PARTIAL = re.compile(r"\.partial-(\d{1,9})(?:\.([0-9a-f]{8}))?-.*|\.export-\w{8}", re.DOTALL)
_DAY = 86400


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` if the block succeeds."""
    sweep(path.absolute().parent)
    partial = path.with_name(f".partial-{os.getpid()}.{_MACHINE}-{path.name}")
    try:
        _remove(partial)  # Or a link of that name would be written through.
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        _remove(partial)


@functools.lru_cache(maxsize=None)
def sweep(folder: Path) -> None:
    """Deletes what killed processes left half written. Each folder is swept once."""
    for path in filter(lambda path: _PARTIAL.fullmatch(path.name), folder.glob(".*-*")):
        with suppress(OSError):  # Another process may be sweeping too.
            if _is_abandoned(path):
                _remove(path)


def _is_abandoned(path: Path) -> bool:
    writer, machine = _PARTIAL.findall(path.name)[0]
    if not writer or machine not in ("", _MACHINE):
        return time.time() > path.lstat().st_mtime + _DAY
    try:
        os.kill(int(writer), 0)
    except ProcessLookupError:
        return True
    return False


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def copy_durably(source: BinaryIO, path: Path) -> None:
    """Waits for the disk, for files whose predecessors are about to be deleted."""
    with replacing(path) as partial, partial.open("wb") as stream:
        shutil.copyfileobj(source, stream, 1 << 20)
        stream.flush()
        os.fsync(stream.fileno())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
