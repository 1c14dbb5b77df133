"""Independent answers in float64, and seeded problems to compare on."""

import numpy as np


def error(actual, expected):
    """Relative, in the 2-norm of the whole array."""
    assert actual.shape == expected.shape
    gap = np.linalg.norm(actual.astype(float) - expected)
    return gap / np.linalg.norm(expected) if gap else 0.0


def _per_image(solve_one, unary, embeddings, grad_x, lam):
    results = [
        solve_one(a.reshape(-1, b.size).astype(float), b.ravel(), g.ravel(), lam)
        for b, a, g in zip(unary.astype(float), embeddings, grad_x.astype(float))
    ]
    shapes = (unary.shape, unary.shape, embeddings.shape)
    return [np.reshape(parts, shape) for parts, shape in zip(zip(*results), shapes)]


def dense(unary, embeddings, grad_x, lam=1.0):
    """x, dB and dA from the N x N system, and the paper's Eq. 4 for the precision matrix."""

    def solve_one(a, b, g, lam):
        x, db = np.linalg.solve(a.T @ a + lam * np.eye(b.size), np.stack([b, g], 1)).T
        by_precision = -np.outer(db, x)
        return x, db, a @ (by_precision + by_precision.T)

    return _per_image(solve_one, unary, embeddings, grad_x, lam)


def spectral(unary, embeddings, grad_x, lam=1.0):
    """The same from A's singular vectors, which stays accurate on stiff systems."""

    def solve_one(a, b, g, lam):
        u, s, vt = np.linalg.svd(a, full_matrices=False)

        def apply(v):
            inside = vt @ v
            outside = 0 if len(vt) == len(v) else v - inside @ vt
            return (inside / (s**2 + lam)) @ vt + outside / lam, u @ (inside * s / (s**2 + lam))

        (x, z), (db, w) = apply(b), apply(g)
        return x, db, -np.outer(w, x) - np.outer(z, db)

    return _per_image(solve_one, unary, embeddings, grad_x, lam)


KINDS = ("spread", "gaussian", "deficient", "scaled rows", "spiky", "offset", "constant")


def _matrix(random, kind, rows, columns):
    a = random.standard_normal((rows, columns))
    rotation = np.linalg.qr(random.standard_normal((rows, rows)))[0]
    if kind == "spread":
        return (rotation * np.logspace(0, -3, rows)) @ a
    if kind == "deficient":
        return rotation[:, : (rows + 2) // 3] @ a[: (rows + 2) // 3]
    if kind == "scaled rows":
        return a * 10 ** random.uniform(-6, 0, (rows, 1))
    if kind == "spiky":
        return a * np.exp(3 * random.standard_normal(columns))
    if kind == "offset":
        return a + 30
    if kind == "constant":
        return np.ones_like(a) * a[:, :1]
    return a


def problem(shape, stiffness=100, kind="spread", seed=0, dtype=np.float32, lam=1.0):
    """unary, embeddings and grad_x for shape = (n, D, L, H, W), with |A|^2 / lam = stiffness."""
    n, dimension, labels, height, width = shape
    random = np.random.default_rng(seed)
    matrices = [_matrix(random, kind, dimension, labels * height * width) for _ in range(n)]
    embeddings = np.array([a * np.sqrt(stiffness * lam) / np.linalg.norm(a, 2) for a in matrices])
    unary, grad_x = random.standard_normal((2, n, labels, height, width)).astype(dtype)
    return unary, embeddings.reshape(n, -1, height, width).astype(dtype), grad_x


def slope(function, array, direction, step=1e-6):
    """The derivative of function(array) along a direction, by central differences."""
    return (function(array + step * direction) - function(array - step * direction)) / (2 * step)
