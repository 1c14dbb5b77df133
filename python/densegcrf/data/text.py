"""Reads the text files that users write."""

from __future__ import annotations

from pathlib import Path

from densegcrf.errors import InputError

MAX_BYTES = 256 << 20


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Each line that is neither blank nor a comment, stripped, with its number."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is over {MAX_BYTES >> 20} MB. Check that it's the right file."
            )
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"{path} doesn't exist. Check the path.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    # A spreadsheet saves an empty cell as its separator.
    lines = (line.strip().strip(",;\t ") for line in text.split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line and line[0] != "#"]
