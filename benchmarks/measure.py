"""Times one contender on one saved problem: `measure.py CONTENDER FOLDER` prints JSON.

Each gets a process of its own, so that no other's threads or heap affect it.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable

import numpy as np

import cases
import contenders

SECONDS = 0.4


def lower_quartile(function: Callable[[], Any]) -> float:
    """Of calls repeated for SECONDS, and at least five times unless that takes 1.5 s."""
    times: list[float] = []
    total = 0.0
    while total < SECONDS or (len(times) < 5 and total < 1.5):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
        total += times[-1]
    return sorted(times)[len(times) // 4]


def _memory(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def measure(name: str, folder: Path) -> dict[str, float]:
    arrays = cases.load(folder)
    # A tiny problem loads the contender's code, which isn't the solve's memory.
    contenders.ALL[name](*(array[:1, :, :1, :1].copy() for array in arrays))[1]()
    forward, both = contenders.ALL[name](*arrays)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _memory("VmRSS")
    started = time.perf_counter()
    results = both()
    first = time.perf_counter() - started
    peak = _memory("VmHWM") - before
    results = [np.asarray(result) for result in results]
    x_error, gradient_error = cases.errors(folder, *results)
    del results
    time.sleep(0.2)  # For the BLAS threads that the comparison woke to stop spinning.
    return {
        "forward": lower_quartile(forward),
        "both": first if first > 3 else lower_quartile(both),
        "x_error": x_error,
        "gradient_error": gradient_error,
        "peak_bytes": peak,
    }


def python_for(in_caffe: bool) -> list[str]:
    return [sys.executable, *(["-m", "densegcrf", "run", "python"] if in_caffe else [])]


def in_subprocess(name: str, folder: Path) -> dict[str, float] | None:
    """None if a peer fails, as those in float32 may on a stiff system."""
    command = [*python_for(name == "layer"), __file__, name, str(folder)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return json.loads(result.stdout)
    if "not positive definite" not in result.stderr.replace("-", " "):
        sys.exit(f"{name} failed:\n{result.stderr}")
    return None


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]))))
