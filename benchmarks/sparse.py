"""Times the sparse solver beside SciPy's cg and splu. docs/sparse.md gives the method."""

from __future__ import annotations

import argparse
import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any, Callable, NamedTuple

import numpy as np

import sparse_peers
from densegcrf import solve_sparse
from densegcrf.core.library import instruction_set
from measure import lower_quartile

LABELS = 21


class Case(NamedTuple):
    side: int
    potts: bool
    neighbors: int

    def __str__(self) -> str:
        model = "Potts" if self.potts else "general"
        return f"{model} {self.neighbors}, {self.side}x{self.side}"


def draw(case: Case, strength: float) -> tuple[np.ndarray, np.ndarray]:
    """Weights that mostly smooth, by about `strength`, with some of the other sign."""
    random = np.random.default_rng(0)
    directions, grid = case.neighbors // 2, (case.side, case.side)
    weights = 1 + random.standard_normal((directions, 1 if case.potts else LABELS, *grid), "f4")
    if not case.potts:
        own, weights = weights, random.standard_normal((directions, LABELS**2, *grid), "f4")
        weights /= LABELS
        weights[:, :: LABELS + 1] = -own
    weights *= strength
    return random.standard_normal((1, LABELS, *grid), "f4"), weights.reshape(1, -1, *grid)


def timed(function: Callable[[], Any]) -> float:
    time.sleep(0.1)  # For the last contender's threads to stop spinning.
    return lower_quartile(function)


def run_case(case: Case, strength: float) -> dict[str, Any]:
    unary, weights = draw(case, strength)

    def solve() -> Any:
        return solve_sparse(unary, weights, 1.0, case.neighbors, case.potts)

    row: dict[str, Any] = {"case": str(case), "steps": solve().steps[0]}
    systems = sparse_peers.systems(unary[0], weights[0], case.neighbors, case.potts)
    exact = [system.exact() for system in systems]
    row["error"] = sparse_peers.error(solve().x, np.reshape(sum(exact), (-1, LABELS)).T)
    if not row["error"] <= sparse_peers.ACCURACY:
        sys.exit(f"{case}: solve_sparse is off by {row['error']:.1e}.")
    solvers = [system.tuned_cg(x) for system, x in zip(systems, exact)]
    row["cg_runs"] = [(cg.args[1].dtype.name, cg.keywords["maxiter"]) for cg in solvers]
    # A shared machine's speed drifts, so all get three turns, and keep their best.
    functions = (solve, lambda: solve().backward(unary), *solvers)
    forward, both, *cg = np.min([[timed(f) for f in functions] for _ in range(3)], 0).tolist()
    row.update(forward=forward, both=both, cg=sum(cg))
    row["splu"] = sparse_peers.time_splu(systems, exact, timed, give_up=3 * row["cg"] + 1)
    return row


def line(row: dict[str, Any]) -> str:
    splu = row["splu"]
    best = row["cg"] if isinstance(splu, str) else min(row["cg"], splu)
    times = [row[key] for key in ("forward", "both", "cg", "splu")]
    cells = [t if isinstance(t, str) else f"{1e3 * t:.{2 if t < 0.01 else 1}f}" for t in times]
    ratio = f"{best / row['forward']:.1f}x"
    return (
        f"| {row['case']} | {row['steps']} | {row['error']:.0e} | {' | '.join(cells)} | {ratio} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="", help="run the cases whose name holds this, like 41x41"
    )
    parser.add_argument("--strength", type=float, default=1.0, help="of the weights, over lambda")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()
    cases = itertools.starmap(Case, itertools.product((41, 129), (False, True), (4, 8, 12)))
    chosen = [case for case in cases if arguments.only in str(case)]
    if not chosen:
        sys.exit(f"No case's name holds {arguments.only!r}.")
    print(f"{instruction_set()} kernels; {LABELS} labels; times in ms\n")
    print("| Case | Steps | Error | Forward | With backward | `cg` | `splu` | Speed-up |")
    print("| --- |" + " ---: |" * 7)
    rows = []
    for case in chosen:
        rows.append(run_case(case, arguments.strength))
        print(line(rows[-1]), flush=True)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "sparse.json").write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
