"""Times whole nets on stock Caffe's layers, on the fast ones, in PyTorch and in OpenVINO.

Each gets a process of its own. The weights and the images are random, and the same for all.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, NamedTuple

import numpy as np

import measure
from densegcrf.recipes import PAPER, SMALL, Recipe
from densegcrf.tasks import TASKS


class Case(NamedTuple):
    task: str
    recipe: Recipe
    phase: int | None = None  # Of a training step; None predicts.
    threads: int | None = None  # None takes every core.


CASES = {
    "ResNet-18, phase 1, 161 px, one thread": Case("parts", SMALL, 1, 1),
    "ResNet-18, phase 2, 161 px, one thread": Case("parts", SMALL, 2, 1),
    "ResNet-18, phase 1, 225 px, one thread": Case("parts", replace(SMALL, crop=225), 1, 1),
    "ResNet-18, phase 1, 161 px, all cores": Case("parts", SMALL, 1),
    "ResNet-101, prediction, 321 px": Case("voc", PAPER),
}
PEERS = ("PyTorch", "PyTorch, channels last", "OpenVINO")
BFLOAT16_PEERS = ("PyTorch, channels last, bfloat16", "OpenVINO, bfloat16")


def draw(name: str, shape: Any) -> np.ndarray:
    """An image, weights or a vector of statistics, on a scale that keeps activations in range."""
    values = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)
    if len(shape) == 4:
        values = (values - 0.5) * (4 if name == "data" else np.sqrt(12 / values[0].size))
    else:
        values = 0.2 * values - 0.1 if name.endswith("offset") else 0.2 * values + 0.8
    return values.astype(np.float32)


def parameter_names(layer: Any) -> list[str]:
    """Names for `draw`, which layers that share their parameters have in common."""
    owner = layer.param[0].name or layer.name
    roles = ("offset", "variance", "count") if layer.type == "BatchNorm" else ("factor", "offset")
    return [f"{owner} {role}" for role in roles]


def plain_net(case: Case) -> Any:
    from densegcrf.nets import prototxts, streams
    from densegcrf.nets.resnet import caffe, layers
    from densegcrf.runs.settings import Settings

    model = Settings(TASKS[case.task], case.recipe)
    if case.phase is None:
        return prototxts.deploy_net(model)
    net, crop = caffe.NetSpec(), case.recipe.crop
    shapes = [{"dim": [1, 3, crop, crop]}, {"dim": [1, 1, crop // 8 + 1, crop // 8 + 1]}]
    net.data, net.label = layers.Input(shape=shapes, ntop=2)
    unary = streams.unary_stream(model, net, frozen=case.phase == 2)[0]
    net.loss = layers.SoftmaxWithLoss(
        streams.crf(model, net, unary) if case.phase == 2 else unary, net.label
    )
    return net.to_proto()


def in_caffe(case: Case, layers: str, folder: Path) -> tuple[Callable[[], Any], np.ndarray]:
    """What to time, and its result: the scores, or the gradient of the first image's loss."""
    from densegcrf.nets import loading, prototxts
    from densegcrf.runtime.devices import Device

    proto, stock = loading.unfilled(plain_net(case)), layers == "plain"
    device = Device.choose(-1, plain=layers == "lean")
    if case.phase is None:
        net = (
            loading.plain_net(proto) if stock else loading.predicting_net(proto, ["scores"], device)
        )
    else:
        (folder / "net").write_text(str(proto))
        text = prototxts.solver(
            case.recipe, case.phase, str(folder / "net"), str(folder / "unused"), False
        )
        (folder / "solver").write_text(str(text))
        if stock:
            solver = loading.caffe.get_solver(str(folder / "solver"))
        else:
            solver = loading.solver(loading.read_solver(folder / "solver"), proto, device)
        net = solver.net
        label = net.blobs["label"]
        label.data.flat = np.arange(label.count) % len(TASKS[case.task].classes)
    for layer in proto.layer:
        if layer.name in net.params:
            for name, blob in zip(parameter_names(layer), net.params[layer.name]):
                blob.data[...] = draw(name, blob.data.shape)
    net.blobs["data"].data[...] = draw("data", net.blobs["data"].data.shape)
    net.forward()
    if case.phase is None:
        if stock:
            (folder / "layers.json").write_text(json.dumps(describe(proto, net)))
        return net.forward, net.blobs["scores"].data
    net.backward()
    gradient = np.concatenate(
        [blob.diff.ravel() for blobs in net.params.values() for blob in blobs]
    )
    return lambda: solver.step(1), gradient


def describe(proto: Any, net: Any) -> list[dict[str, Any]]:
    """The net, for a Python that has no Caffe."""
    return [
        {
            "type": layer.type,
            "bottom": list(layer.bottom),
            "top": layer.top[0],
            "shape": list(net.blobs[layer.top[0]].shape),
            "window": {
                name: list(getattr(layer.convolution_param, field))
                for name, field in (("stride",) * 2, ("padding", "pad"), ("dilation",) * 2)
            },
            "max": layer.eltwise_param.operation == layer.eltwise_param.MAX,
            "parameters": [
                (name, list(blob.shape))
                for name, blob in zip(parameter_names(layer), net.params[layer.name])
            ]
            if layer.name in net.params
            else [],
        }
        for layer in proto.layer
    ]


def folded_weights(layers: list[dict[str, Any]]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each convolution's weights and bias, with its BatchNorm and Scale folded in."""
    folded, seen = {}, set()
    for layer in layers:
        if not layer["parameters"] or layer["parameters"][0][0] in seen:
            continue
        seen.add(layer["parameters"][0][0])
        values = [draw(*parameter) for parameter in layer["parameters"]]
        if layer["type"] == "Convolution":
            weights, bias = [*values, np.zeros(len(values[0]), np.float32)][:2]
            folded[layer["parameters"][0][0]] = weights, bias
            continue
        if layer["type"] == "BatchNorm":
            factor = (values[1] / values[2] + 1e-5) ** -0.5
            values = [factor, -values[0] / values[2] * factor]
        weights *= values[0][:, None, None, None]
        bias[:] = bias * values[0] + values[1]
    return folded


def in_torch(contender: str, folder: Path) -> tuple[Callable[[], Any], np.ndarray]:
    """Eager inference. The CRF is this package's, in float32."""
    import torch
    from torch.nn import functional

    from densegcrf.torch import dense_gcrf

    layout = torch.channels_last if "channels last" in contender else torch.contiguous_format
    dtype = torch.bfloat16 if "bfloat16" in contender else torch.float32

    def tensor(array: np.ndarray) -> Any:
        values = torch.from_numpy(array).to(dtype)
        return values.contiguous(memory_format=layout) if array.ndim == 4 else values

    first, *layers = json.loads((folder / "layers.json").read_text())
    folded: dict[str, Any] = folded_weights(layers)
    for name in folded:
        folded[name] = [tensor(array) for array in folded[name]]

    def run(layer: dict[str, Any], x: Any, *others: Any) -> Any:
        if layer["type"] == "Convolution":
            return functional.conv2d(x, *folded[layer["parameters"][0][0]], **layer["window"])
        if layer["type"] == "Pooling":
            return functional.max_pool2d(x, 3, 2, 1, ceil_mode=True)
        if layer["type"] == "BilinearResize":
            return functional.interpolate(x, layer["shape"][2:], None, "bilinear", True)
        if layer["type"] == "DenseGCRF":
            return dense_gcrf(x.contiguous(), others[0].contiguous())
        for other in others:
            x = x.maximum(other) if layer["max"] else x + other
        return x.relu_() if layer["type"] == "ReLU" else x

    data = tensor(draw("data", first["shape"]))
    last_reader = {name: layer for layer in layers for name in layer["bottom"]}

    @torch.inference_mode()
    def predict() -> Any:
        blobs = {"data": data}
        for layer in layers:
            blobs[layer["top"]] = run(layer, *(blobs[name] for name in layer["bottom"]))
            for name in layer["bottom"]:
                if last_reader[name] is layer:
                    del blobs[name]
        return blobs["scores"]

    return predict, predict().numpy()


def in_openvino(contender: str, folder: Path) -> tuple[Callable[[], Any], np.ndarray]:
    """One compiled graph up to the CRF, which is this package's, in float32."""
    sys.modules["openvino_telemetry"] = None  # Or importing OpenVINO would report to Intel.
    import openvino
    from openvino import opset13 as ops

    from densegcrf import solve

    first, *layers, crf = json.loads((folder / "layers.json").read_text())
    folded: dict[str, Any] = folded_weights(layers)
    for name, (weights, bias) in folded.items():
        folded[name] = ops.constant(weights), ops.constant(bias[None, :, None, None])

    def node(layer: dict[str, Any], x: Any, *others: Any) -> Any:
        if layer["type"] == "Convolution":
            weights, bias = folded[layer["parameters"][0][0]]
            stride, pad, dilation = (2 * layer["window"][key] for key in layer["window"])
            return ops.add(ops.convolution(x, weights, stride, pad, pad, dilation), bias)
        if layer["type"] == "Pooling":
            return ops.max_pool(x, [2, 2], [1, 1], [1, 1], [1, 1], [3, 3], "ceil").output(0)
        if layer["type"] == "BilinearResize":
            aligned = {"coordinate_transformation_mode": "align_corners"}
            return ops.interpolate(x, np.array(layer["shape"]), "linear_onnx", "sizes", **aligned)
        for other in others:
            x = (ops.maximum if layer["max"] else ops.add)(x, other)
        return ops.relu(x) if layer["type"] == "ReLU" else x

    blobs = {"data": (image := ops.parameter(first["shape"], np.float32))}
    for layer in layers:
        blobs[layer["top"]] = node(layer, *(blobs[name] for name in layer["bottom"]))
    model = openvino.Model([ops.result(blobs[name]) for name in crf["bottom"]], [image])
    precision = "bf16" if "bfloat16" in contender else "f32"
    compiled = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": precision})
    data = draw("data", first["shape"])

    def predict() -> np.ndarray:
        return solve(*compiled(data, share_outputs=True).to_tuple()).x

    return predict, predict()


def work(name: str, contender: str, folder: Path) -> dict[str, float]:
    """The plain net goes first, and leaves its result for the others to be compared with."""
    if contender.startswith("PyTorch"):
        function, result = in_torch(contender, folder)
    elif contender.startswith("OpenVINO"):
        function, result = in_openvino(contender, folder)
    else:
        function, result = in_caffe(CASES[name], contender, folder)
    np.save(folder / contender, result)
    del result
    times: list[float] = []
    while len(times) < 2 or sum(times) < 4:
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ours, plain = (np.load(folder / f"{each}.npy").astype(float) for each in (contender, "plain"))
    error = np.linalg.norm(ours - plain) / np.linalg.norm(plain)
    return {"seconds": min(times), "peak_bytes": peak, "error": error}


def report(name: str, folder: Path) -> None:
    case, variables = CASES[name], dict(os.environ)
    if case.threads:
        variables["OMP_NUM_THREADS"] = variables["OPENBLAS_NUM_THREADS"] = str(case.threads)
    has_bfloat16 = "bf16" in Path("/proc/cpuinfo").read_text()  # Emulating it would say nothing.
    peers = () if case.phase else PEERS + BFLOAT16_PEERS * has_bfloat16
    results = {}
    for contender in ("plain", "lean", "fast", *peers):
        python = measure.python_for(in_caffe=contender not in peers)
        command = [*python, __file__, "--worker", name, contender, str(folder)]
        output = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout
        row = results[contender] = json.loads(output)
        print(
            f"| {name} | {contender} | {row['seconds']:.2f} "
            f"| {results['plain']['seconds'] / row['seconds']:.2f} "
            f"| {row['peak_bytes'] / 1e9:.2f} | {row['error']:.0e} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        print(json.dumps(work(*arguments.worker[:2], Path(arguments.worker[2]))))
        return
    names = [name for name in CASES if arguments.only in name]
    if not names:
        sys.exit(f"No case's name holds {arguments.only!r}.")
    print("| case | layers | seconds | speed-up | peak GB | difference |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            report(name, Path(scratch))


if __name__ == "__main__":
    main()
