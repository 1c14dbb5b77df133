"""Solves and cuts of random shapes. As a script, it runs them in the library that it is given."""

import ctypes
import sys

import numpy as np

import densegcrf
from densegcrf.core import library
from densegcrf.core.maxflow import min_cut


def norms():
    """Of every result and gradient, in a fixed order."""
    random = np.random.default_rng(0)
    return [
        float(np.linalg.norm(array))
        for trial in range(48)
        for kind in (dense, sparse, cut, confident, factored)[: 5 if trial % 16 < 6 else 3]
        for array in kind(random, trial)
    ]


def scores(random, trial):
    """A few grids are large enough for several threads and blocks."""
    batch, labels = random.integers(1, 3), random.integers(2, 6)
    grid = random.integers(40, 70, 2) if trial % 16 < 2 else random.integers(1, 14, 2)
    return random.standard_normal((batch, labels, *grid)).astype("fd"[trial % 2])


def dense(random, trial):
    unary, dimension = scores(random, trial), random.integers(1, 80)
    batch, labels, *grid = unary.shape
    embeddings = random.standard_normal((batch, dimension * labels, *grid)).astype(unary.dtype)
    # The stiffness decides the format in which the Gram matrix is summed.
    solver, stiffness = [("cg", 10), ("direct", 1), ("direct", 1e4), ("direct", 1e7)][trial // 12]
    embeddings *= (stiffness / unary[0].size) ** 0.5
    solution = densegcrf.solve(unary, embeddings, solver=solver)
    return solution.x, *solution.backward(np.flip(unary))


def sparse(random, trial):
    unary, neighbors, potts = scores(random, trial), (4, 8, 12)[trial % 3], trial // 6 % 2 == 1
    batch, labels, *grid = unary.shape
    weights = random.standard_normal((batch, neighbors // 2 * (1 if potts else labels**2), *grid))
    weights = weights.astype(unary.dtype) / 20
    solution = densegcrf.solve_sparse(unary, weights, neighbors=neighbors, potts=potts)
    return solution.x, *solution.backward(np.flip(unary))


def confident(random, trial):
    batch, _, *grid = scores(random, trial).shape
    neighbors, dtype = (4, 8, 12)[trial % 3], "fd"[trial % 2]
    unary = random.standard_normal((batch, (1, 3, 7, 17)[trial // 3 % 4], *grid)).astype(dtype)
    weights = 10 ** random.uniform(-3, 3, (batch, neighbors // 2, *grid)).astype(dtype)
    weights *= random.random(weights.shape) < (0.5, 1)[trial // 24]
    confidence = 10 ** random.uniform(-2, 0, (batch, 1, *grid)).astype(dtype)
    solution = densegcrf.solve_sparse(unary, weights, 1, neighbors, True, confidence=confidence)
    return solution.x, *solution.backward(np.flip(unary))


def factored(random, trial):
    unary, (channels, dimension) = scores(random, trial), random.integers(1, 40, 2)
    batch, labels, *grid = unary.shape
    features = random.standard_normal((batch, channels, *grid)).astype(unary.dtype)
    both = random.standard_normal((dimension * labels, channels + 1)).astype(unary.dtype)
    both *= ((0.01, 1, 1e3, 1e6)[trial // 12] / unary[0].size / channels) ** 0.5
    bias = both[:, 0] if trial % 3 else None
    solution = densegcrf.solve_factored(unary, features, both[:, 1:], bias)
    return [each for each in (solution.x, *solution.backward(np.flip(unary))) if each is not None]


def cut(random, trial):
    nodes, edges = random.integers(1, 200), random.integers(0, 600)
    ends, costs = random.integers(0, nodes, (2, edges)), random.random((2, edges))
    flow = random.integers(-(2**32), 2**32, edges) * (trial % 2)
    return [min_cut(random.standard_normal(nodes), *ends, *costs, flow)]


def overflow():
    """Tells the kernels of one more pixel than the array has."""
    short = np.ones(999, np.float32)
    unary = np.lib.stride_tricks.as_strided(short, (1, 1, 1, 1000), (4000, 4000, 4000, 4))
    densegcrf.solve(unary, np.ones_like(unary))


if __name__ == "__main__":
    path, *task = sys.argv[1:]
    load = ctypes.CDLL
    ctypes.CDLL = lambda name: load(path if name.endswith("libdensegcrf.so") else name)
    library.instruction_set()
    ctypes.CDLL = load
    print(library.instruction_set(), *(overflow() if task else norms()), sep="\n")
