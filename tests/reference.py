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


def embed(features, weight, bias):
    """The 1x1 convolution, in float64."""
    a = np.einsum("oc,nchw->nohw", weight.astype(float), features.astype(float), optimize=True)
    return a if bias is None else a + bias[:, None, None]


def factored(unary, features, weight, bias, grad_x, lam=1.0):
    """x and its four gradients, by forming A and then the convolution's own backward pass."""
    x, grad_unary, grad_a = spectral(unary, embed(features, weight, bias), grad_x, lam)
    return (
        x,
        grad_unary,
        np.einsum("oc,nohw->nchw", weight.astype(float), grad_a, optimize=True),
        np.einsum("nohw,nchw->oc", grad_a, features.astype(float), optimize=True),
        None if bias is None else grad_a.sum((0, 2, 3)),
    )


FACTORED_KINDS = (*KINDS, "cancelling", "cancelling bias", "smooth scores")


def factored_problem(shape, stiffness=100, kind="spread", seed=0, dtype=np.float32, cancel=1e3):
    """unary, features, weight, bias and grad_x for shape = (n, C, D, L, H, W), where the largest
    |A|^2 is the stiffness. In the kinds that cancel, W F's terms are `cancel` times their sum."""
    n, channels, dimension, labels, height, width = shape
    random = np.random.default_rng(seed)
    like = {"cancelling": "deficient", "cancelling bias": "gaussian"}.get(kind, kind)
    features = _matrix(random, like, channels, n * height * width)
    weight = _matrix(random, "spread", dimension, labels * channels).reshape(-1, channels)
    bias = weight @ random.standard_normal(channels) * features.std() / 4
    if kind == "cancelling":
        unseen = np.linalg.eigh(features @ features.T)[1][:, : channels - (channels + 2) // 3]
        weight += cancel * weight @ unseen @ unseen.T
    if kind == "cancelling bias":
        features += cancel
        bias -= cancel * weight.sum(1)
    features = features.reshape(channels, n, height, width).swapaxes(0, 1)
    a = embed(features, weight, bias).reshape(n, dimension, -1)
    scale = np.sqrt(stiffness / np.linalg.eigvalsh(a @ a.swapaxes(1, 2)).max())
    unary, grad_x = random.standard_normal((2, n, labels, height, width))
    if kind == "smooth scores":  # As in a real net, the scores come from the same features.
        unary = embed(features, random.standard_normal((labels, channels)), None)
    arrays = unary, features, weight * scale, bias * scale, grad_x
    return [np.ascontiguousarray(array, dtype) for array in arrays]
