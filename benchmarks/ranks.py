"""Training throughput of one and of two single-threaded MPI ranks, on ResNet-18 at 161 px."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from densegcrf.data import scenes

MPIRUN = ["run", "mpirun", "-hosts", "127.0.0.1", "-iface", "lo", "-n"]


def seconds(source: Path, ranks: int, batch: int) -> list[float]:
    """The median iteration of each phase."""
    out = source.with_name(f"run-{ranks}-{batch}")
    recipe = ["--classes", 4, "--weights", "random", "--batch", batch, "--iterations", 7, 7]
    arguments = [*MPIRUN, ranks, "densegcrf", "train", source, *recipe, "--out", out]
    command = [sys.executable, "-m", "densegcrf", *map(str, arguments)]
    subprocess.run(
        command, env={**os.environ, "OMP_NUM_THREADS": "1"}, check=True, capture_output=True
    )
    logs = (
        np.loadtxt(out / f"phase{phase}_log.csv", delimiter=",", skiprows=2) for phase in (1, 2)
    )
    return [float(np.median(log[:, 2])) for log in logs]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Batch | Phase | One rank, s | Two ranks, s | Speed-up |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        source = scenes.write_set(Path(scratch), "train", 20, seed=0)
        for batch in (10, 4):
            times = zip(seconds(source, 1, batch), seconds(source, 2, batch))
            for phase, (one, two) in enumerate(times, 1):
                print(
                    f"| {batch} | {phase} | {one:.2f} | {two:.2f} | {one / two:.2f} |", flush=True
                )


if __name__ == "__main__":
    main()
