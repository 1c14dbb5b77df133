"""Checks and times densegcrf.torch on a GPU. It needs no native library, and downloads nothing.

With `--device cpu` the CPU runs the same tensor formulas in the GPU's place.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import functools
import sys
import warnings
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import benchmark

from densegcrf.torch import DenseGCRF, dense_gcrf, factored_gcrf, operators, sparse_gcrf

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import reference
import sparse_reference
from torch_cases import FUNCTIONS, error, inputs, passes

# n, C, D, L, and the grid's side.
SIZES = [(1, 256, 32, 7, 41), (10, 256, 32, 7, 41), (10, 1024, 128, 21, 41), (4, 64, 32, 19, 129)]
Check = tuple[str, Sequence[Any], Sequence[Any]]  # A name, what was found, and what is right.


@contextlib.contextmanager
def rough_products(device: str) -> Iterator[None]:
    """TF32 and autocast."""
    torch.set_float32_matmul_precision("high")
    with torch.autocast(device):
        yield
    torch.set_float32_matmul_precision("highest")


def accuracy(run: Callable[..., list[Tensor]]) -> Iterator[Check]:
    """Against answers in float64 that share no code with the package."""
    for stiffness in (1, 1e4, 1e6):
        for kind in reference.KINDS:
            *tensors, grad_x = arrays = reference.problem((3, 64, 4, 24, 24), stiffness, kind)
            found = run(dense_gcrf, tensors, grad_x)
            yield f"dense, {kind}, {stiffness:g}", found, reference.spectral(*arrays)
        for kind in reference.FACTORED_KINDS:
            arrays = reference.factored_problem((3, 64, 32, 4, 24, 24), stiffness, kind)
            found = run(factored_gcrf, arrays[:-1], arrays[-1])
            yield f"factored, {kind}, {stiffness:g}", found, reference.factored(*arrays)
    for neighbors, potts in sparse_reference.VARIANTS:
        function = functools.partial(sparse_gcrf, neighbors=neighbors, potts=potts)
        for scale in (1, 1e4):
            *tensors, grad_x = arrays = sparse_reference.problem(
                (2, 3, 9, 8), neighbors, potts, scale
            )
            expected = sparse_reference.dense(*arrays, 1, neighbors, potts)
            name = f"{'Potts' if potts else 'general'} {neighbors}, {scale:g}"
            yield name, run(function, tensors, grad_x), expected


def conventions(run: Callable[..., list[Tensor]], device: str) -> Iterator[Check]:
    """Against the eager result on the device."""
    module = DenseGCRF(4, 3).to(device)
    module.embedding.data *= 30
    cases = {kind: (function, inputs(kind)) for kind, function in FUNCTIONS.items()}
    cases["module"] = module, inputs("factored")[:2]
    for kind, (function, tensors) in cases.items():
        expected = run(function, tensors)
        yield f"{kind}, compiled", run(torch.compile(function, fullgraph=True), tensors), expected
        torch.compiler.reset()
        mapped = torch.vmap(function, (0, *[None] * len(tensors[1:])))
        found = run(lambda unary, *rest, f=mapped: f(unary[None], *rest)[0], tensors)
        yield f"{kind}, vmap", found, expected
        spoiled = run(function, tensors, torch.full(tensors[0].shape, torch.inf))[1]
        yield f"{kind}, infinite gradient", [spoiled.isnan()], [torch.ones(spoiled.shape)]
    program = torch.export.export(module, tuple(tensor.detach().to(device) for tensor in tensors))
    yield "module, exported", run(program.module(), tensors), expected
    in_double = passes(copy.deepcopy(module).cpu().double(), [t.double() for t in tensors])
    yield "module, against the CPU", expected, in_double


def check(device: str) -> bool:
    def run(function: Any, tensors: Sequence[Any], grad_x: Any = None) -> list[Tensor]:
        tensors = [torch.as_tensor(tensor).to(device) for tensor in tensors]
        grad_x = None if grad_x is None else torch.as_tensor(grad_x).to(device)
        return [result.cpu() for result in passes(function, tensors, grad_x)]

    torch.backends.cudnn.allow_tf32 = False  # The module's own convolution would follow it.
    print(
        "| Checks | Cases | Worst x | Worst gradient | Beyond 1e-5 and 1e-4 |\n"
        + "| --- " * 5
        + "|"
    )
    passed = True
    for title, context, checks in (
        ("Accuracy", contextlib.nullcontext(), accuracy(run)),
        ("The same under TF32 and autocast", rough_products(device), accuracy(run)),
        ("compile, vmap, export, overflow", contextlib.nullcontext(), conventions(run, device)),
    ):
        with context:
            errors = {name: [*map(error, found, right)] for name, found, right in checks}
        worst = {
            name: (x, torch.tensor([0.0, *rest]).max().item())
            for name, (x, *rest) in errors.items()
        }
        failed = [
            name for name, (x, gradient) in worst.items() if not (x < 1e-5 and gradient < 1e-4)
        ]
        x, gradient = torch.tensor([*worst.values()]).amax(0)
        print(
            f"| {title} | {len(worst)} | {x:.0e} | {gradient:.0e} | {'; '.join(failed) or 'none'} |"
        )
        passed &= not failed
    return passed


def convolution(features: Tensor, weight: Tensor) -> Tensor:
    return functional.conv2d(features, weight[:, :, None, None])


def plain_woodbury(unary: Tensor, features: Tensor, weight: Tensor) -> Tensor:
    """The peer: the convolution, then `bmm` and `cholesky_solve` in float32, with no check."""
    b = unary.flatten(1)[:, :, None]
    a = convolution(features, weight).reshape(len(b), -1, b.shape[1])
    factor = torch.linalg.cholesky_ex(a @ a.mT + torch.eye(a.shape[1], device=a.device))[0]
    return (b - a.mT @ torch.cholesky_solve(a @ b, factor)).view_as(unary)


def milliseconds(function: Any, tensors: Sequence[Tensor]) -> str:
    """The median of forward + backward. The timer waits for the device."""
    names = {"run": functools.partial(passes, function, tensors, torch.randn_like(tensors[0]))}
    timer = benchmark.Timer("run()", globals=names, num_threads=torch.get_num_threads())
    return f"{1e3 * timer.blocked_autorange(min_run_time=0.3).median:.2f}"


def time_all(device: str, sizes: Sequence[tuple[int, ...]]) -> None:
    print("\nForward + backward, in ms:\n")
    print("| n, C, D, L, side | Module | Factored | Convolution + dense | Plain PyTorch | Potts |")
    print("| --- " * 6 + "|")
    for size in sizes:
        n, channels, dimension, labels, side = size
        unary, features = (torch.randn(n, c, side, side, device=device) for c in (labels, channels))
        weight = torch.randn(dimension * labels, channels, device=device)
        tensors = unary, features, weight * (10 / (channels * unary[0].numel())) ** 0.5
        times = [
            milliseconds(DenseGCRF(channels, labels, dimension).to(device), tensors[:2]),
            milliseconds(factored_gcrf, tensors),
            milliseconds(lambda b, *factors: dense_gcrf(b, convolution(*factors)), tensors),
            milliseconds(plain_woodbury, tensors),
            milliseconds(
                functools.partial(sparse_gcrf, potts=True), (unary, features[:, :2].abs())
            ),
        ]
        print("|", " | ".join([", ".join(map(str, size)), *times]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    device = parser.parse_args().device
    operators.NATIVE = False
    warnings.simplefilter("ignore", UserWarning)  # torch.compile's advice to use TF32.
    torch.manual_seed(0)
    print(torch.cuda.get_device_name() if device == "cuda" else "The CPU", torch.__version__, "\n")
    passed = check(device)
    time_all(device, SIZES if device == "cuda" else SIZES[:2])
    sys.exit(0 if passed else "Some checks failed.")


if __name__ == "__main__":
    main()
