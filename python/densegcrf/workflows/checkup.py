"""The doctor's checks inside Caffe's Python. Each finding is printed as a line of JSON."""

from __future__ import annotations

import importlib.metadata
import json
import platform
import shlex
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator

import numpy as np

from densegcrf.core.dense import solve
from densegcrf.core.sparse import solve_sparse
from densegcrf.runtime import provision
from densegcrf.runtime.devices import Device
from densegcrf.runtime.pycaffe import quiet_caffe

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BOUND = 1e-4


def main() -> None:
    _say("Caffe's Python", f"{platform.python_version()}, {sys.executable}")
    wanted = provision.lock()["inputs"]["python"]
    missing = [name for name in wanted if not _is_installed(name)]
    if missing:
        command = shlex.join([sys.executable, "-m", "pip", "install", *map(wanted.get, missing)])
        _say("its packages", f"some commands need {', '.join(missing)}", f"Run `{command}`.")
    best = Device.choose()
    _say("GPU", "none that this Caffe can use" if best.gpu is None else best.name)
    for device in dict.fromkeys([Device.choose(-1), best]):
        device.activate()
        for name, error in _errors():
            state = f"within {error:.0e} of float64 on the {device.name}"
            _say(name, state, "" if error <= _BOUND else "Don't use this build. Please report it.")


def _is_installed(name: str) -> bool:
    try:
        return bool(importlib.metadata.version(name))
    except importlib.metadata.PackageNotFoundError:
        return False


def _say(*finding: str) -> None:
    print(json.dumps(finding), flush=True)


def _errors() -> Iterator[tuple[str, float]]:
    random = np.random.default_rng(0)
    unary, gradient = random.standard_normal((2, 2, 3, 9, 7))
    for title, options, channels, exact in (
        ("DenseGCRF", "solver: DIRECT", 15, solve),
        ("DenseGCRF, CG", "solver: CG", 15, solve),
        ("SparseGCRF", "", 18, solve_sparse),
        ("SparseGCRF, Potts", "potts: true", 2, lambda a, b: solve_sparse(a, b, potts=True)),
    ):
        pairwise = random.standard_normal((2, channels, 9, 7))
        solution = exact(unary, pairwise)
        results = _run(title.split(",")[0], options, [unary, pairwise], gradient)
        yield title, _worst(results, [solution.x, *solution.backward(gradient)])
    rows, columns = (
        np.array(
            [np.interp(np.linspace(0, size - 1, new), range(size), row) for row in np.eye(size)]
        )
        for size, new in ((5, 9), (11, 7))
    )
    small = random.standard_normal((2, 3, 5, 11))
    results = _run("BilinearResize", "", [small, unary], gradient)
    yield "BilinearResize", _worst(results, [rows.T @ small @ columns, rows @ gradient @ columns.T])


def _run(kind: str, options: str, inputs: list[NDArray[Any]], gradient: NDArray[Any]) -> list[Any]:
    """The layer's top, and its bottoms' gradients."""
    caffe = quiet_caffe()
    shapes = " ".join(f"shape {{ dim: {list(values.shape)} }}" for values in inputs)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "net.prototxt")
        path.write_text(
            "force_backward: true "
            f"layer {{ name: 'in' type: 'Input' top: 'a' top: 'b' input_param {{ {shapes} }} }} "
            f"layer {{ name: 'out' type: '{kind}' bottom: 'a' bottom: 'b' top: 'x' "
            f"python_param {{ param_str: '{options}' }} }}"
        )
        net = caffe.Net(str(path), caffe.TEST)
    top = net.forward(a=inputs[0], b=inputs[1])["x"].copy()
    gradients = net.backward(x=gradient)
    return [top, gradients["a"].copy(), gradients["b"].copy()]


def _worst(results: list[Any], exact: list[Any]) -> float:
    return float(
        np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(results, exact)])
    )
