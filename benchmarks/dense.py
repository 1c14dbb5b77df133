"""Times the dense solver beside its peers, in one run. `make bench` calls this."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import cases
import contenders
import measure
import report
from densegcrf.core.library import instruction_set
from densegcrf.runtime import provision


def product_rate() -> float:
    """Multiply-adds per second in a large float32 matrix product."""
    a = np.ones((2048, 2048), np.float32)
    b = a.copy()
    return len(a) ** 3 / min(measure.lower_quartile(lambda: a @ b) for _ in range(3))


def limit(folder: Path, rate: float) -> dict[str, float]:
    """The least that a float32 direct solve could take here, if nothing overlapped.

    Forward: half of AA' at the best product rate, and one pass over A. Backward: two more
    passes, and writing dA. A pass is timed as BLAS's A @ v, on this very A.
    """
    unary, embeddings, _ = cases.load(folder)
    vector = unary[0].ravel()
    a = embeddings.reshape(-1, vector.size)
    one_pass = measure.lower_quartile(lambda: a @ vector)
    forward = a.size * (len(a) / len(unary) + 1) / 2 / rate + one_pass
    return {"forward": forward, "both": forward + 3 * one_pass}


def run_case(case: cases.Case, folder: Path, rate: float) -> dict[str, Any]:
    names = [*contenders.OURS, *contenders.PEERS]
    if provision.why_unavailable():
        names.remove("layer")
    if case.stiffness > 1e4:
        names += contenders.FLOAT64_PEERS
    row = {"case": str(case), "stiffness": case.stiffness, "limit": limit(folder, rate)}
    time.sleep(0.2)
    row["results"] = {name: measure.in_subprocess(name, folder) for name in names}
    # A shared machine's speed drifts, so all who are in the running get a second turn.
    best = report.fastest_peer(row)["both"]
    for name, first in row["results"].items():
        if first and first["both"] < 2 * best:
            second = measure.in_subprocess(name, folder) or first
            first.update({key: min(first[key], second[key]) for key in report.PASSES})
    print(report.details(row), flush=True)
    return row


def trained_case(run: str, image: str, folder: Path) -> cases.Case:
    script = str(Path(__file__).with_name("trained.py"))
    subprocess.run([*measure.python_for(True), script, run, image, str(folder)], check=True)
    unary, embeddings, _ = cases.load(folder)
    a = embeddings.reshape(-1, unary.size)
    stiffness = float(np.linalg.norm(a, 2) ** 2)
    return cases.Case(1, len(a), *unary.shape[1:], stiffness, f"trained, stiffness {stiffness:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this, like VOC")
    parser.add_argument("--seed", type=int, default=int(time.time()), help="of the random sizes")
    parser.add_argument("--trained", nargs=2, metavar=("RUN", "IMAGE"), help="add a real problem")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()
    rate = product_rate()
    print(f"{instruction_set()} kernels; {2e-9 * rate:.0f} GFLOP/s; seed {arguments.seed}\n")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for case in (*cases.FIXED, *cases.random_cases(arguments.seed), *cases.STIFF):
            if arguments.only in str(case):
                cases.save(folder, *cases.draw(case))
                rows.append(run_case(case, folder, rate))
        if arguments.trained:
            rows.append(run_case(trained_case(*arguments.trained, folder), folder, rate))
    if not rows:
        sys.exit(f"No case's name holds {arguments.only!r}.")
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "dense.json").write_text(json.dumps(rows, indent=1))
    report.plot(rows, arguments.out / "speed.png")
    print(report.table(rows))


if __name__ == "__main__":
    main()
