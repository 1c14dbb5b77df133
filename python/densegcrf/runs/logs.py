"""A phase's CSV logs, whose first column is the iteration."""

from __future__ import annotations

from pathlib import Path

from densegcrf import atomic


def rewind(path: Path, header: str, iteration: int) -> None:
    """Starts a log, or drops its lines for the iterations that are about to be repeated."""
    kept = [line for line in _whole_lines(path) if int(line.partition(",")[0]) <= iteration]
    atomic.write_text(path, "".join([f"{header}\n", *kept]))


def append(path: Path, line: str) -> None:
    with path.open("a") as log:
        log.write(f"{line}\n")


def read(path: Path) -> list[tuple[int, float]]:
    """The first two columns."""
    return [(int(a), float(b)) for a, b, *_ in (line.split(",") for line in _whole_lines(path))]


def _whole_lines(path: Path) -> list[str]:
    """A kill or a full disk can leave half of the last one."""
    lines = path.read_text("utf-8-sig").splitlines(keepends=True) if path.exists() else []
    return [line for line in lines if line[0].isdigit() and line.endswith("\n")]
