"""Runs the programs that set-up needs."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Mapping, Sequence

from densegcrf.errors import SetupError


def run_step(
    purpose: str, command: Sequence[str | Path], environment: Mapping[str, str] | None = None
) -> None:
    """Runs a command quietly, and shows the end of its output only if it fails."""
    result = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    if result.returncode:
        tail = "\n".join(result.stdout.decode(errors="replace").splitlines()[-30:])
        raise SetupError(
            f"could not {purpose}:\n{tail}\nMend the cause above, then run `densegcrf setup`."
        )
