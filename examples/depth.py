"""Regression with the dense G-CRF: `densegcrf run python examples/depth.py`.

A depth sensor looks at a floor of tiles. Its readings are noisy, some are missing, and each of the
floor's three materials adds an error of its own, which is different in every scene. Nearby, that
error looks like depth. Over all tiles of a material it stands out, and the CRF removes it.

The layer shrinks scores toward zero, so the targets are centred: depth less its mean.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

import densegcrf

os.environ.setdefault("GLOG_minloglevel", "2")
densegcrf.load_plugin()
import caffe  # noqa: E402

SIZE, TILE, BATCH, DIMENSION = 48, 12, 4, 8
MATERIALS = np.array([[1, -0.5, -0.5], [-0.5, 1, -0.5], [-0.5, -0.5, 1]])


def draw(random: np.random.Generator) -> dict[str, np.ndarray]:
    """One scene: its readings and colours, the true depth, and where that is known."""
    depth = gaussian_filter(random.standard_normal((SIZE, SIZE)), 3, mode="wrap")
    depth = (depth - depth.mean()) / depth.std()
    material = random.integers(3, size=(SIZE // TILE,) * 2).repeat(TILE, 0).repeat(TILE, 1)
    reading = depth + random.standard_normal(3)[material] + random.normal(0, 0.3, depth.shape)
    reading *= random.random(depth.shape) > 0.05
    colours = MATERIALS[material].transpose(2, 0, 1) + random.normal(0, 0.1, (3, SIZE, SIZE))
    valid = random.random((1, SIZE, SIZE)) > 0.2
    # An unknown target must be finite: the mask multiplies it, and 0 * NaN is NaN.
    return {"data": np.r_[reading[None], colours], "target": depth * valid, "valid": valid}


def net_text(crf: bool) -> str:
    """A small unary stream with one output channel, and a squared error on the valid pixels."""
    layers, net = caffe.layers, caffe.NetSpec()

    def convolution(bottom: Any, width: int, kernel: int, std: float = 0, **options: Any) -> Any:
        filler = {"type": "gaussian", "std": std} if std else {"type": "msra"}
        pad = kernel // 2 * options.get("dilation", 1)
        return layers.Convolution(
            bottom, num_output=width, kernel_size=kernel, pad=pad, weight_filler=filler, **options
        )

    shapes = [{"dim": [BATCH, channels, SIZE, SIZE]} for channels in (4, 1, 1)]
    net.data, net.target, net.valid = layers.Input(shape=shapes, ntop=3)
    top = net.data
    for dilation in (1, 2, 4):
        top = layers.ReLU(convolution(top, 12, 3, dilation=dilation), in_place=True)
    top = net.unary = convolution(layers.Concat(top, net.data), 1, 3, std=0.01)
    if crf:
        # With one label, the embeddings have D channels. They must start small, but not at zero.
        net.embeddings = convolution(net.data, DIMENSION, 1, std=0.003)
        top = net.depth = layers.DenseGCRF(top, net.embeddings)
    net.masked = layers.Eltwise(top, net.valid, operation=caffe.params.Eltwise.PROD)
    net.loss = layers.EuclideanLoss(net.masked, net.target, loss_weight=1 / SIZE**2)
    return str(net.to_proto())


def feed(net: Any, random: np.random.Generator) -> None:
    for index in range(BATCH):
        for name, values in draw(random).items():
            net.blobs[name].data[index] = values


def rmse_after_training(crf: bool, iterations: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "solver.prototxt")
        path.write_text(
            f"net_param {{ {net_text(crf)} }} type: 'Adam' base_lr: 0.01 momentum: 0.9 "
            f"lr_policy: 'poly' power: 0.9 max_iter: {iterations} random_seed: 0"
        )
        solver = caffe.get_solver(str(path))
    net, random = solver.net, np.random.default_rng(0)
    for _ in range(iterations):
        feed(net, random)
        solver.step(1)
    squares, count, random = 0.0, 0.0, np.random.default_rng(1)
    for _ in range(25):
        feed(net, random)
        net.forward()
        squares += np.square(net.blobs["masked"].data - net.blobs["target"].data).sum()
        count += net.blobs["valid"].data.sum()
    return float(np.sqrt(squares / count))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=400, help="for each of the two nets")
    iterations = parser.parse_args().iterations
    errors = {
        "unary": rmse_after_training(False, iterations),
        "crf": rmse_after_training(True, iterations),
    }
    print("RMSE on 100 new scenes:", json.dumps({key: round(e, 3) for key, e in errors.items()}))
