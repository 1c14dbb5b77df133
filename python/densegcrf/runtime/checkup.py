"""The doctor's checks inside Caffe's Python. Each finding is printed as a line of JSON."""

from __future__ import annotations

import importlib.metadata
import json
import platform
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any, Iterator

import numpy as np
from numpy.typing import NDArray

from densegcrf.core.dense import solve
from densegcrf.core.factored import solve_factored
from densegcrf.core.sparse import solve_sparse
from densegcrf.errors import SetupError
from densegcrf.runtime import provision, team
from densegcrf.runtime.devices import Device
from densegcrf.runtime.pycaffe import quiet_caffe

_BOUND = 1e-4
# Caffe doesn't check that this layer's kernel was launched, so a wrong build shows in its result.
_STOCK = "Caffe's Eltwise"
_REBUILD = "Build Caffe again, for this machine's GPU architecture."


def main() -> None:
    _say("Caffe's Python", f"{platform.python_version()}, {sys.executable}")
    _check_packages()
    for device in dict.fromkeys([Device.choose(-1), *_usable_gpu()]):
        device.activate()
        for name, error in _errors():
            state = f"within {error:.0e} of float64 on the {device.name}"
            remedy = _REBUILD if name == _STOCK else "Don't use this build. Please report it."
            _say(name, state, "" if error <= _BOUND else remedy)


def _check_packages() -> None:
    wanted = provision.lock()["inputs"]["python"]
    versions = {name: _version(name) for name in wanted}
    lacking = [wanted[name] for name, version in versions.items() if not version]
    if versions["packaging"]:
        from packaging.requirements import Requirement

        lacking += [
            wanted[name]
            for name, version in versions.items()
            if version and not Requirement(wanted[name]).specifier.contains(version, True)
        ]
    if lacking:
        command = shlex.join([sys.executable, "-m", "pip", "install", *lacking])
        _say("its packages", f"some commands need {', '.join(lacking)}", f"Run `{command}`.")
    if versions["mpi4py"]:
        try:
            name, version = team.load_mpi(start=False).get_vendor()
            _say("MPI", f"{name} {'.'.join(map(str, version))}")
        except SetupError as error:
            _say("MPI", "can't be used", str(error))


def _version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return ""


def _usable_gpu() -> list[Device]:
    try:
        device = Device.choose()
    except SetupError as error:
        _say("GPU", "can't be used", str(error))
        return []
    _say("GPU", f"none in use. {device.why_no_gpu}".strip() if device.gpu is None else device.name)
    return [] if device.gpu is None else [device]


def _say(*finding: str) -> None:
    print(json.dumps(finding), flush=True)


def _errors() -> Iterator[tuple[str, float]]:
    random = np.random.default_rng(0)
    unary, gradient = random.standard_normal((2, 2, 3, 9, 7))
    results = _run("Eltwise", "eltwise_param { operation: PROD }", [unary, gradient], gradient)
    yield _STOCK, _worst(results, [unary * gradient, gradient * gradient, unary * gradient])
    for title, options, channels, exact in (
        ("DenseGCRF", "solver: DIRECT", 15, solve),
        ("DenseGCRF, CG", "solver: CG", 15, solve),
        ("SparseGCRF", "", 18, solve_sparse),
        ("SparseGCRF, Potts", "potts: true", 2, lambda a, b: solve_sparse(a, b, potts=True)),
    ):
        pairwise = random.standard_normal((2, channels, 9, 7))
        solution = exact(unary, pairwise)
        parameters = f"python_param {{ param_str: '{options}' }}"
        results = _run(title.split(",")[0], parameters, [unary, pairwise], gradient)
        yield title, _worst(results, [solution.x, *solution.backward(gradient)])
    features, filler = random.standard_normal((2, 4, 9, 7)), "weight_filler { value: 0.25 }"
    solution = solve_factored(unary, features, np.full((6, 4), 0.25), np.zeros(6))
    parameters = f"convolution_param {{ num_output: 6 {filler} }}"
    results = _run("FactoredGCRF", parameters, [unary, features], gradient)
    yield "FactoredGCRF", _worst(results, [solution.x, *solution.backward(gradient)])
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
            f"{options} }}"
        )
        net = caffe.Net(str(path), caffe.TEST)
    top = net.forward(a=inputs[0], b=inputs[1])["x"].copy()
    gradients = net.backward(x=gradient)
    return [top, gradients["a"].copy(), gradients["b"].copy()]


def _worst(results: list[Any], exact: list[Any]) -> float:
    return float(
        np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(results, exact)])
    )
