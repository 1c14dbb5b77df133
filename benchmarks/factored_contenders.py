"""The embedding convolution and the CRF together, in each way. Lambda is 1 throughout.

Each takes (unary, features, weight, bias, grad_x), does what a user would do once, and returns the
function to time, which gives x and the four gradients.
"""

from __future__ import annotations

import functools
import tempfile
from typing import Any, Callable

import numpy as np

Passes = Callable[[], Any]


def in_caffe(*arrays: np.ndarray, rewrite: str) -> Passes:
    from densegcrf.nets.accelerate import accelerated
    from densegcrf.nets.factor import fused
    from densegcrf.runtime.pycaffe import quiet_caffe

    unary, features, weight, bias, grad_x = arrays
    caffe = quiet_caffe()
    spec = caffe.NetSpec()
    spec.b, spec.f = (caffe.layers.Input(shape={"dim": list(x.shape)}) for x in (unary, features))
    spec.a = caffe.layers.Convolution(spec.f, num_output=len(weight), kernel_size=1)
    spec.x = caffe.layers.DenseGCRF(spec.b, spec.a)
    text = spec.to_proto()
    if rewrite == "fused":
        text = fused(text)
    elif rewrite == "fast":  # Kept embeddings stop it from fusing the CRF too.
        text = accelerated(text, keep=["a"])
    with tempfile.NamedTemporaryFile("w") as file:
        print("force_backward: true", text, file=file, flush=True)
        net = caffe.Net(file.name, caffe.TRAIN)
    b, f, x = (net.blobs[name] for name in "bfx")
    b.data[...], f.data[...], x.diff[...] = unary, features, grad_x
    for blob, array in zip(net.params["a"], (weight, bias)):
        blob.data[...] = array.reshape(blob.data.shape)
    outputs = x.data, b.diff, f.diff, *(blob.diff for blob in net.params["a"])

    def both() -> Any:
        net.clear_param_diffs()
        net.forward()
        net.backward()
        return outputs

    return both


def ours_numpy(*arrays: np.ndarray) -> Passes:
    from densegcrf import solve_factored

    def both() -> Any:
        solution = solve_factored(*arrays[:4])
        return solution.x, *solution.backward(arrays[4])

    return both


def formed_numpy(*arrays: np.ndarray) -> Passes:
    from densegcrf import solve

    unary, features, weight, bias, grad_x = arrays
    f = features.reshape(*features.shape[:2], -1)
    a = np.empty((len(f), len(weight), f.shape[2]), np.float32)
    ones = np.ones(f.shape[2], np.float32)

    def both() -> Any:
        np.add(np.matmul(weight, f, out=a), bias[:, None], out=a)
        solution = solve(unary, a.reshape(*a.shape[:2], *unary.shape[2:]))
        db, da = solution.backward(grad_x)
        da = da.reshape(a.shape)
        return solution.x, db, weight.T @ da, (da @ f.swapaxes(1, 2)).sum(0), (da @ ones).sum(0)

    return both


def in_torch(*arrays: np.ndarray, convolution: str | None) -> Passes:
    import torch

    import densegcrf.torch

    *inputs, grad_x = map(torch.from_numpy, arrays)
    unary, features, weight, bias = (tensor.requires_grad_() for tensor in inputs)

    def embed() -> Any:
        if convolution == "conv2d":
            return torch.nn.functional.conv2d(features, weight[..., None, None], bias)
        a = torch.baddbmm(bias[:, None], weight.expand(len(unary), -1, -1), features.flatten(2))
        return a.unflatten(2, unary.shape[2:])

    def both() -> Any:
        if convolution:
            x = densegcrf.torch.dense_gcrf(unary, embed())
        else:
            x = densegcrf.torch.factored_gcrf(*inputs)
        return x.detach(), *torch.autograd.grad(x, inputs, grad_x)

    return both


def plain_torch(*arrays: np.ndarray, method: str, dtype: type = np.float32) -> Passes:
    """The factored form, with a hand-written backward pass and so without autograd's cost.

    The method is "direct", "CG on FF'" or "CG on F". The bias is one more channel of the small
    arrays, so that F is never copied.
    """
    import torch

    unary, features, weight, bias, grad_x = (torch.from_numpy(a.astype(dtype)) for a in arrays)
    (n, labels), f = unary.shape[:2], features.flatten(2)

    def gather(v: Any) -> Any:
        return torch.cat([v @ f.mT, v.sum(2, keepdim=True)], 2)

    def scatter(b: Any, u: Any) -> Any:
        return (b - u[..., -1:]).baddbmm_(u[..., :-1], f, alpha=-1)

    def both() -> Any:
        rows = torch.cat([weight, bias[:, None]], 1)
        w = rows.view(len(rows) // labels, -1)
        if method != "CG on F":
            gram = f.new_full((n, rows.shape[1], rows.shape[1]), f.shape[2])
            gram[:, :-1, :-1] = f @ f.mT
            gram[:, -1, :-1] = gram[:, :-1, -1] = f.sum(2)
        if method == "direct":
            m = (rows @ gram).view(n, len(w), -1) @ w.T
            m.diagonal(dim1=1, dim2=2).add_(1)
            factor = torch.linalg.cholesky_ex(m)[0]

        def through_pixels(u: Any) -> Any:
            if method != "CG on F":
                return u @ gram
            return gather(torch.baddbmm(u[..., -1:], u[..., :-1], f))

        def apply(z: Any) -> Any:
            return torch.addmm(z, through_pixels((z @ w).view(n, labels, -1)).flatten(1), w.T)

        def solve(b: Any) -> Any:
            y = gather(b)
            ab = y.flatten(1) @ w.T
            if method == "direct":
                z = torch.cholesky_solve(ab[..., None], factor)[..., 0]
            else:
                z = _conjugate_gradients(apply, ab)
            u = (z @ w).view(n, labels, -1)
            x = scatter(b, u)
            return x, z, u, (gather(x) if method == "CG on F" else y - u @ gram).flatten(1)

        (x, z, u, y), (db, dz, du, dy) = solve(unary.flatten(2)), solve(grad_x.flatten(2))
        df = torch.bmm(-du[..., :-1].mT, x).baddbmm_(u[..., :-1].mT, db, alpha=-1)
        dw = (-torch.cat([dz, z]).T @ torch.cat([y, dy])).view(rows.shape)
        return x, db, df, dw[:, :-1], dw[:, -1]

    return both


def _conjugate_gradients(apply: Callable[[Any], Any], b: Any) -> Any:
    """On each row, to a relative residual of 1e-5, which leaves gradients good to about 1e-4."""
    z, r, p = b.new_zeros(b.shape), b.clone(), b
    squared = r.square().sum(1, keepdim=True)
    target = 1e-10 * squared
    for _ in range(1000):
        hp = apply(p)
        alpha = squared / (p * hp).sum(1, keepdim=True)
        z.addcmul_(alpha, p)
        last, squared = squared, r.addcmul_(alpha, hp, value=-1).square().sum(1, keepdim=True)
        if (squared <= target).all():
            break
        p = r.addcmul(squared / last, p)
    return z


OURS: dict[str, Callable[..., Passes]] = {
    "Caffe": functools.partial(in_caffe, rewrite="fused"),
    "NumPy": ours_numpy,
    "PyTorch": functools.partial(in_torch, convolution=None),
}
# Each name starts with that of its interface.
FORMED: dict[str, Callable[..., Passes]] = {
    "Caffe, Convolution": functools.partial(in_caffe, rewrite=""),
    "Caffe, FastStream": functools.partial(in_caffe, rewrite="fast"),
    "NumPy, matmul": formed_numpy,
    "PyTorch, conv2d": functools.partial(in_torch, convolution="conv2d"),
    "PyTorch, matmul": functools.partial(in_torch, convolution="matmul"),
}
PEERS: dict[str, Callable[..., Passes]] = {
    method: functools.partial(plain_torch, method=method)
    for method in ("direct", "CG on FF'", "CG on F")
}
ALL = {**OURS, **FORMED, **PEERS}
