"""Times the factored solver beside a convolution and the dense solver, and beside plain PyTorch."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import Dict, NamedTuple

import numpy as np

import factored_contenders as contenders
import measure

Results = Dict[str, Dict[str, float]]  # By contender: its time, and its two errors.
AVX2 = {
    "DENSEGCRF_SIMD": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


class Case(NamedTuple):
    batch: int
    channels: int
    dimension: int
    labels: int
    height: int
    width: int
    note: str = "random"

    def __str__(self) -> str:
        text = "{}, {}, {}, {}, {}x{}".format(*self)
        return f"{text} ({self.note})" if self.note else text


FIXED = [
    Case(1, 1024, 128, 21, 41, 41, "paper"),
    Case(1, 256, 32, 7, 41, 41, "small recipe"),
    Case(1, 256, 128, 21, 65, 65, ""),
    Case(1, 128, 128, 150, 65, 65, ""),
    Case(1, 64, 64, 19, 257, 257, ""),
    Case(4, 256, 16, 2, 41, 41, "saliency"),
]


def random_cases(seed: int, count: int = 4) -> list[Case]:
    """Sizes that nothing was tuned to, drawn evenly on a logarithmic scale."""
    low, high = np.log([[1, 32, 16, 2, 24, 24], [5, 768, 160, 60, 110, 110]])
    sizes = np.exp(np.random.default_rng(seed).uniform(low, high, (count, 6)))
    return [Case(*map(int, size)) for size in sizes]


def draw(case: Case, stiffness: float) -> list[np.ndarray]:
    """Features that have been through a ReLU, and weights whose rows span three decades."""
    random = np.random.default_rng(0)
    batch, channels, dimension, labels, *grid = case[:6]
    features = random.standard_normal((batch, channels, *grid), np.float32).clip(0)
    rotation = np.linalg.qr(random.standard_normal((dimension, dimension)))[0]
    w = rotation * np.logspace(0, -3, dimension)
    w = w @ random.standard_normal((dimension, labels * (channels + 1)))
    rows = w.reshape(-1, channels + 1)
    f = np.vstack([features[0].reshape(channels, -1), np.ones(np.prod(grid))])
    rows *= np.sqrt(stiffness / np.linalg.norm((rows @ (f @ f.T)).reshape(w.shape) @ w.T, 2))
    unary, grad_x = random.standard_normal((2, batch, labels, *grid))
    arrays = unary, features, rows[:, :-1], rows[:, -1], grad_x
    return [np.ascontiguousarray(array, np.float32) for array in arrays]


def time_cases(name: str, files: list[str]) -> list[dict[str, float]]:
    results = []
    for file in files:
        arrays = list(np.load(file).values())
        both = contenders.ALL[name](*arrays[:5])
        errors = [
            float(np.sqrt(np.square(np.ravel(found) - exact).sum() / np.square(exact).sum()))
            for found, exact in zip(map(np.asarray, both()), arrays[5:])
        ]
        seconds = measure.lower_quartile(both)
        results.append({"time": seconds, "x": errors[0], "gradients": float(np.max(errors[1:]))})
    return results


def compare(cases: list[Case], stiffness: float, names: list[str]) -> list[Results]:
    rows: list[Results] = [{} for _ in cases]
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, f"{index}.npz")) for index in range(len(cases))]
        for case, file in zip(cases, files):
            arrays = draw(case, stiffness)
            exact = contenders.plain_torch(*arrays, method="direct", dtype=np.float64)()
            np.savez(file, *arrays, *(tensor.numpy().ravel() for tensor in exact))
        for name in names:
            command = [*measure.python_for(name.startswith("Caffe")), __file__, "--time", name]
            output = subprocess.run([*command, *files], stdout=subprocess.PIPE, check=True).stdout
            for row, result in zip(rows, json.loads(output)):
                row[name] = result
            times = (f"{1e3 * row[name]['time']:8.2f}" for row in rows)
            print(f"{name:20}", *times, "ms", flush=True)
    return rows


def table(cases: list[Case], rows: list[Results]) -> str:
    """Markdown. Of the ways to form A in an interface, and of the peers, the fastest counts."""
    interfaces = [name for name in contenders.OURS if name in rows[0]]

    def formed(row: Results, interface: str) -> float:
        return min(row[name]["time"] for name in contenders.FORMED if name.startswith(interface))

    def peer(row: Results) -> dict[str, float]:
        return min((row[name] for name in contenders.PEERS), key=lambda result: result["time"])

    def ms(*times: float) -> str:
        return " / ".join(f"{1e3 * t:.3g}" if t < 0.9995 else f"{1e3 * t:.0f}" for t in times)

    lines = [["n, C, D, L, grid", *interfaces, "plain PyTorch", "error", "its error"]]
    lines.append(["---"] * len(lines[0]))
    for case, row in zip(cases, rows):
        times = [ms(row[name]["time"], formed(row, name)) for name in interfaces]
        worst = {key: max(row[name][key] for name in interfaces) for key in ("x", "gradients")}
        errors = [f"{one['x']:.0e} / {one['gradients']:.0e}" for one in (worst, peer(row))]
        lines.append([str(case), *times, ms(peer(row)["time"]), *errors])
    lines += [[], ["Speed-up: geometric mean / worst", "over forming A", "over plain PyTorch"]]
    lines.append(["---"] * 3)
    for name in interfaces:
        others = [formed(row, name) for row in rows], [peer(row)["time"] for row in rows]
        ratios = [[t / row[name]["time"] for t, row in zip(times, rows)] for times in others]
        lines.append([name, *(f"{geometric_mean(r):.1f} / {min(r):.1f}" for r in ratios)])
    return "\n".join(f"| {' | '.join(line)} |" if line else "" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    parser.add_argument("--seed", type=int, default=int(time.time()), help="of the random sizes")
    parser.add_argument("--stiffness", type=float, default=10, help="|A|^2 / lambda")
    parser.add_argument("--threads", type=int, default=1, help="for every library")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument("--time", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.time:
        print(json.dumps(time_cases(arguments.time[0], arguments.time[1:])))
        return
    from densegcrf.core.library import instruction_set
    from densegcrf.runtime import provision

    os.environ.update(AVX2 if arguments.avx2 else {})
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = str(arguments.threads)
    cases = [case for case in FIXED + random_cases(arguments.seed) if arguments.only in str(case)]
    if not cases:
        parser.error(f"no case's name holds {arguments.only!r}.")
    missing = ("Caffe",) if provision.why_unavailable() else ()
    names = [name for name in contenders.ALL if not name.startswith(missing)]
    print(
        f"{instruction_set()} kernels; stiffness {arguments.stiffness:g}; seed {arguments.seed}\n"
    )
    print(f"\n{table(cases, compare(cases, arguments.stiffness, names))}")


if __name__ == "__main__":
    main()
