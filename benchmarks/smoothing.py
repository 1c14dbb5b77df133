"""Times the sparse solver with confidences beside splu and PyAMG. docs/sparse.md has the method."""

from __future__ import annotations

import argparse
import functools
import sys
import time
from typing import Any, Callable, NamedTuple

import numpy as np
import pyamg
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu
from threadpoolctl import threadpool_limits

from densegcrf import solve_sparse
from densegcrf.core.library import instruction_set

ACCURACY = 1e-6


class Case(NamedTuple):
    image: str
    height: int
    width: int
    labels: int
    strength: float  # The largest weight, over the largest confidence.

    def __str__(self) -> str:
        return f"{self.image} | {self.height}x{self.width} | {self.labels} | {self.strength:g}"


CASES = [
    Case("shapes", 97, 131, 19, 1e4),
    Case("field", 150, 200, 1, 1e4),
    Case("shapes", 180, 240, 3, 1),
    Case("shapes", 180, 240, 3, 1e2),
    Case("shapes", 180, 240, 3, 1e4),
    Case("field", 190, 250, 11, 1e2),
    Case("field", 190, 250, 32, 1e4),
    Case("shapes", 375, 500, 6, 1e4),
]
# Each is also timed with ten times the pixels.
GROWN = [
    Case("shapes", 97, 131, 19, 1e4),
    Case("field", 190, 250, 11, 1e2),
    Case("shapes", 270, 360, 3, 1e4),
    Case("field", 270, 360, 19, 1e4),
]


def draw(case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Coarse probabilities, weights that fall across an image's edges, and confidences."""
    random, grid = np.random.default_rng(0), (case.height, case.width)

    def field(sigma: float) -> np.ndarray:
        values = ndimage.gaussian_filter(random.standard_normal(grid, "f4"), sigma)
        return values / values.std()

    if case.image == "field":  # Winding regions, with texture.
        image = 60 * np.floor(field(8)) + 12 * field(1)
    else:  # Boxes and poles, with a sensor's noise.
        image = np.zeros(grid)
        for _ in range(image.size // 300):
            top, left = random.integers(0, grid)
            height, width = random.permutation([random.integers(5, 60), random.integers(1, 25)])
            image[top : top + height, left : left + width] = random.uniform(0, 255)
        image += random.normal(0, 3, grid)
    steps = [np.diff(image, axis=axis, append=0) for axis in (1, 0)]
    weights = case.strength * np.exp(-np.abs(steps) / 8)
    scores = np.exp([3 * field(6) for _ in range(max(case.labels, 2))])
    scores /= scores.sum(0)
    second, top = np.sort(scores, 0)[-2:]
    confidence = np.maximum((top - second) ** 4, 1e-3)[None]
    return tuple(a[None].astype("f4") for a in (scores[: case.labels], weights, confidence))


def assemble(weights: np.ndarray, confidence: np.ndarray) -> sparse.csr_matrix:
    right, down = weights[0].astype(float)
    right[:, -1], width = 0, right.shape[1]
    upper = sparse.diags([right.ravel()[:-1], down.ravel()[:-width]], [1, width])
    both = (upper + upper.T).tocsr()
    return (sparse.diags(both.sum(1).A1 + confidence.ravel()) - both).tocsr()


def best_times(*functions: Callable[[], Any], seconds: float) -> list[float]:
    """They take turns, at least twice, since a shared machine's speed drifts."""
    times: list[list[float]] = [[] for _ in functions]
    while len(times[0]) < 2 or sum(map(sum, times)) < seconds:
        for function, own in zip(functions, times):
            for _ in range(1 if own and own[0] > 0.1 else 3):
                started = time.perf_counter()
                function()
                own.append(time.perf_counter() - started)
    return [min(own) for own in times]


def error(x: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(x - exact) / np.linalg.norm(exact))


def ours(case: Case) -> Callable[[], Any]:
    unary, weights, confidence = draw(case)
    return lambda: solve_sparse(unary, weights, potts=True, confidence=confidence)


def tuned_amg(matrix: sparse.csr_matrix, sides: np.ndarray, exact: np.ndarray) -> Callable[[], Any]:
    """The fastest of three set-ups, told the fewest steps that reach the accuracy."""
    light = {
        "presmoother": ("gauss_seidel", {"sweep": "forward"}),
        "postsmoother": ("gauss_seidel", {"sweep": "backward"}),
        "max_coarse": 500,
        "coarse_solver": "splu",
    }
    classical = functools.partial(pyamg.ruge_stuben_solver, matrix)
    builders = (
        classical,
        lambda: classical(CF=("RS", {"second_pass": True}), **light),
        lambda: pyamg.smoothed_aggregation_solver(matrix, strength=("symmetric", {"theta": 0.1})),
    )
    trials = []
    for build in builders:
        started = time.perf_counter()
        levels = build()
        built, reached = time.perf_counter(), []

        def note(x: np.ndarray, reached: list[bool] = reached) -> None:
            reached.append(error(x, exact[0]) <= ACCURACY)
            if reached[-1]:
                raise StopIteration

        try:
            levels.solve(sides[0], tol=1e-30, maxiter=30, accel="cg", callback=note)
        except StopIteration:
            cost = built - started + len(sides) * (time.perf_counter() - built)
            trials.append((cost, len(reached), build))
    _, steps, build = min(trials, key=lambda trial: trial[0])

    def solve() -> list[np.ndarray]:
        levels = build()
        return [levels.solve(side, tol=1e-30, maxiter=steps, accel="cg") for side in sides]

    return solve


def compare(case: Case) -> str:
    unary, weights, confidence = draw(case)
    matrix = assemble(weights, confidence)
    columns = matrix.tocsc()
    sides = (unary.astype(float) * confidence).reshape(case.labels, -1)

    def direct() -> np.ndarray:
        factors = splu(columns, "MMD_AT_PLUS_A", 0, 1, 1, {"SymmetricMode": True})
        return factors.solve(sides.T).T

    solve, exact = ours(case), direct()
    steps, found = solve().steps[0], error(solve().x.reshape(exact.shape), exact)
    if not found <= ACCURACY:
        sys.exit(f"{case}: solve_sparse is off by {found:.1e}.")
    times = best_times(solve, direct, tuned_amg(matrix, sides, exact), seconds=2)
    cells = " | ".join(f"{1e3 * each:.1f}" for each in times)
    return f"| {case} | {steps} | {found:.0e} | {cells} | {min(times[1:]) / times[0]:.1f}x |"


def grow(case: Case) -> str:
    large = case._replace(height=round(case.height * 10**0.5), width=round(case.width * 10**0.5))
    solves = ours(case), ours(large)
    steps = " | ".join(str(solve().steps[0]) for solve in solves)
    small_time, large_time = best_times(*solves, seconds=4)
    times = f"{1e3 * small_time:.1f} | {1e3 * large_time:.1f} | {large_time / small_time:.1f}x"
    return f"| {case} | {steps} | {times} |"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_known_args()
    threadpool_limits(1, "blas")  # The peers' vectors are too short for more to pay.
    print(f"{instruction_set()} kernels; times in ms\n")
    start = "| Image | Grid | Labels | Weights up to | Steps |"
    rule = "| --- |" + " ---: |" * 8
    print(f"{start} Error | Ours | `splu` | PyAMG | Speed-up |\n{rule} ---: |")
    for case in CASES:
        print(compare(case), flush=True)
    print(f"\n{start} With 10x the pixels | Time | With 10x the pixels | Ratio |\n{rule}")
    for case in GROWN:
        print(grow(case), flush=True)


if __name__ == "__main__":
    main()
