"""Our solver's interfaces, and its peers. Lambda is 1 throughout.

Each takes (unary, embeddings, grad_x), does what a user would do once, and returns two
functions to time: one gives x, and the other gives x, dB and dA.
"""

from __future__ import annotations

import functools
import tempfile
from typing import Any, Callable, Tuple

import numpy as np

Passes = Tuple[Callable[[], Any], Callable[[], Any]]


def ours_numpy(unary: np.ndarray, embeddings: np.ndarray, grad_x: np.ndarray) -> Passes:
    from densegcrf import solve

    def both() -> Any:
        solution = solve(unary, embeddings)
        return solution.x, *solution.backward(grad_x)

    return lambda: solve(unary, embeddings).x, both


def ours_layer(unary: np.ndarray, embeddings: np.ndarray, grad_x: np.ndarray) -> Passes:
    from densegcrf.runtime.pycaffe import quiet_caffe

    caffe = quiet_caffe()
    spec = caffe.NetSpec()
    spec.b, spec.a = (caffe.layers.Input(shape={"dim": list(x.shape)}) for x in (unary, embeddings))
    spec.x = caffe.layers.DenseGCRF(spec.b, spec.a)
    with tempfile.NamedTemporaryFile("w") as file:
        print("force_backward: true", spec.to_proto(), file=file, flush=True)
        net = caffe.Net(file.name, caffe.TRAIN)
    b, a, x = (net.blobs[name] for name in "bax")
    b.data[...], a.data[...], x.diff[...] = unary, embeddings, grad_x
    return lambda: net.forward()["x"], lambda: (net.forward()["x"], *map(net.backward().get, "ba"))


def _with_autograd(solve: Callable[[Any, Any], Any], *arrays: np.ndarray) -> Passes:
    import torch

    unary, embeddings, grad_x = map(torch.from_numpy, arrays)
    inputs = unary.requires_grad_(), embeddings.requires_grad_()

    def forward() -> Any:
        with torch.no_grad():
            return solve(*inputs)

    def both() -> Any:
        x = solve(*inputs)
        return x.detach(), *torch.autograd.grad(x, inputs, grad_x)

    return forward, both


def ours_torch(*arrays: np.ndarray) -> Passes:
    from densegcrf.torch import dense_gcrf

    return _with_autograd(dense_gcrf, *arrays)


def _matrices(unary: Any, embeddings: Any) -> tuple[Any, Any]:
    b = unary.reshape(len(unary), -1, 1)
    return embeddings.reshape(len(unary), -1, b.shape[1]), b


def woodbury_torch(*arrays: np.ndarray) -> Passes:
    import torch

    def solve(unary: Any, embeddings: Any) -> Any:
        a, b = _matrices(unary, embeddings)
        factor = torch.linalg.cholesky_ex(a @ a.mT + torch.eye(a.shape[1]))[0]
        return (b.mT - torch.cholesky_solve(a @ b, factor).mT @ a).reshape(unary.shape)

    return _with_autograd(solve, *arrays)


def linear_operator(*arrays: np.ndarray) -> Passes:
    import torch
    from linear_operator.operators import LowRankRootLinearOperator

    def solve(unary: Any, embeddings: Any) -> Any:
        a, b = _matrices(unary, embeddings)
        operator = LowRankRootLinearOperator(a.mT).add_diagonal(torch.ones(1))
        return operator.solve(b).reshape(unary.shape)

    return _with_autograd(solve, *arrays)


def _analytic(
    prepare: Callable[[np.ndarray], Callable[[np.ndarray], Any]], *arrays: np.ndarray
) -> Passes:
    """prepare(A) gives a function from a right-hand side to (x, A x)."""
    unary, grad_x = (array.reshape(len(array), -1) for array in arrays[::2])
    embeddings = arrays[1].reshape(len(unary), -1, unary.shape[1])

    def both() -> Any:
        xs, dbs, das = [], [], np.empty_like(embeddings)
        for a, b, g, da in zip(embeddings, unary, grad_x, das):
            solve = prepare(a)
            (x, z), (db, w) = solve(b), solve(g)
            np.matmul(np.array([-w, -z], da.dtype).T, np.array([x, db], da.dtype), out=da)
            xs.append(x)
            dbs.append(db)
        return xs, dbs, das

    return lambda: [prepare(a)(b)[0] for a, b in zip(embeddings, unary)], both


def woodbury_numpy(*arrays: np.ndarray, dtype: type = np.float32) -> Passes:
    from scipy.linalg import get_lapack_funcs

    (potrs,) = get_lapack_funcs(["potrs"], dtype=dtype)

    def prepare(a: np.ndarray) -> Callable[[np.ndarray], Any]:
        a = a.astype(dtype, copy=False)
        gram = a @ a.T  # NumPy sees the symmetry, and calls syrk.
        gram.flat[:: len(a) + 1] += 1
        factor = np.linalg.cholesky(gram).T  # SciPy's would wake a second pool of BLAS threads.

        def solve(b: np.ndarray) -> Any:
            z = potrs(factor, a @ b)[0]
            return b - z @ a, z

        return solve

    return _analytic(prepare, *arrays)


def cg_numpy(*arrays: np.ndarray) -> Passes:
    def solve(a: np.ndarray, b: np.ndarray) -> Any:
        """To a relative residual of 1e-6, which gradients good to 1e-4 need."""
        x, r, p = np.zeros_like(b), b.copy(), b.copy()
        squared = r @ r
        target = 1e-12 * squared
        for _ in range(2000):
            hp = (a @ p) @ a + p
            alpha = squared / (p @ hp)
            x += alpha * p
            r -= alpha * hp
            last, squared = squared, r @ r
            if squared <= target:
                break
            p = r + squared / last * p
        return x, a @ x

    return _analytic(lambda a: functools.partial(solve, a), *arrays)


OURS = {"layer": ours_layer, "solve": ours_numpy, "torch": ours_torch}
PEERS = {
    "Woodbury, NumPy": woodbury_numpy,
    "Woodbury, PyTorch": woodbury_torch,
    "linear_operator": linear_operator,
    "CG, NumPy": cg_numpy,
}
# For stiff systems, where float32 isn't enough.
FLOAT64_PEERS = {"Woodbury, NumPy, float64": functools.partial(woodbury_numpy, dtype=np.float64)}
ALL: dict[str, Callable[..., Passes]] = {**OURS, **PEERS, **FLOAT64_PEERS}
