"""The sparse G-CRF as a dense float64 matrix, and seeded problems to compare on."""

import itertools

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

DIRECTIONS = [(0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)]
VARIANTS = list(itertools.product([4, 8, 12], [False, True]))  # neighbors, potts
KINDS = ("mixed", "positive", "negative", "spread", "holes")


def _edges(labels, height, width, neighbors):
    """Index arrays: each weight that has an edge, and the variables at its two ends."""
    k, first, second, row, column = np.indices((neighbors // 2, labels, labels, height, width))
    down, across = np.moveaxis(np.array(DIRECTIONS)[k], -1, 0)
    inside = (row + down < height) & (column + across >= 0) & (column + across < width)
    start = (first * height + row) * width + column
    end = (second * height + row + down) * width + column + across
    return np.flatnonzero(inside), start[inside], end[inside]


def dense(unary, weights, grad_x, lam=1.0, neighbors=4, potts=False):
    """x, dB and dw from lam I + off kron W + on kron R, where R holds W's absolute row sums."""
    _, labels, height, width = unary.shape
    off = on = np.ones((1, 1))
    if potts:
        off, on = 1 - np.eye(labels), np.eye(labels) + (labels - 2) / labels
    used, start, end = _edges(1 if potts else labels, height, width, neighbors)
    size = unary[0].size // len(off)
    results = []
    for b, all_weights, g in zip(unary.astype(float), weights.astype(float), grad_x.astype(float)):
        w = all_weights.ravel()[used]
        coupling = np.zeros((size, size))
        coupling[start, end] = coupling[end, start] = w
        matrix = np.kron(off, coupling) + np.kron(on, np.diag(np.abs(coupling).sum(1)))
        sides = np.stack([b.ravel(), g.ravel()], 1)
        x, db = np.linalg.solve(matrix + lam * np.eye(b.size), sides).T.reshape(2, -1, size)
        by_coupling, by_row_sum = -db.T @ off @ x, -np.sum(db * (on @ x), 0)
        dw = np.zeros(all_weights.size)
        dw[used] = by_coupling[start, end] + by_coupling[end, start]
        dw[used] += np.sign(w) * (by_row_sum[start] + by_row_sum[end])
        results.append((x, db, dw))
    shapes = (unary.shape, unary.shape, weights.shape)
    return [np.reshape(parts, shape) for parts, shape in zip(zip(*results), shapes)]


def with_confidence(unary, weights, confidence, grad_x, lam=1.0):
    """x, dB, dw and dC from (lam C + Laplacian(w)) x = C B, by a direct solve in float64."""
    height, width = unary.shape[2:]
    used, start, end = _edges(1, height, width, 2 * weights.shape[1])
    pixels = sparse.identity(height * width, format="csr")
    differences, results = pixels[start] - pixels[end], []
    for arrays in zip(unary, weights, confidence, grad_x):
        b, w, c, dx = (array.astype(float).reshape(len(array), -1).T for array in arrays)
        laplacian = differences.T @ sparse.diags(w.T.ravel()[used]) @ differences
        solve = linalg.splu((laplacian + sparse.diags(lam * c[:, 0])).tocsc()).solve
        x, g, dw = solve(c * b), solve(dx), np.zeros(w.size)
        dw[used] = -np.sum((differences @ x) * (differences @ g), 1)
        results.append((x.T, (c * g).T, dw, np.sum(g * (b - lam * x), 1)))
    shapes = (unary.shape, unary.shape, weights.shape, confidence.shape)
    return [np.reshape(parts, shape) for parts, shape in zip(zip(*results), shapes)]


def confident_problem(shape, neighbors=4, scale=1.0, kind="spread", seed=0, dtype=np.float32):
    """unary, weights, confidences from 1e-3 to 1, and grad_x."""
    unary, weights, grad_x = problem(shape, neighbors, True, scale, kind, seed, dtype)
    confidence = 10 ** np.random.default_rng(seed + 1).uniform(-3, 0, unary[:, :1].shape)
    return unary, np.abs(weights), confidence.astype(dtype), grad_x


def problem(shape, neighbors=4, potts=False, scale=1.0, kind="mixed", seed=0, dtype=np.float32):
    """unary, weights and grad_x for shape = (n, L, H, W), with weights of about this scale."""
    n, labels, height, width = shape
    random = np.random.default_rng(seed)
    channels = neighbors // 2 * (1 if potts else labels**2)
    w = random.standard_normal((n, channels, height, width))
    if kind in ("positive", "negative"):
        w = np.abs(w) * (1 if kind == "positive" else -1)
    elif kind == "spread":
        w *= 10 ** random.uniform(-6, 0, w.shape)
    elif kind == "holes":
        w *= random.random(w.shape) < 0.3
    unary, grad_x = random.standard_normal((2, *shape)).astype(dtype)
    return unary, (scale * w).astype(dtype), grad_x
