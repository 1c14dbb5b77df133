"""Adds the dense G-CRF to a pretrained ResNet-18, trains it, and runs it in ONNX Runtime.

    pip install '.[onnx]' transformers
    python examples/pretrained.py --out segmenter.onnx

It downloads the backbone (47 MB), and trains on the demo's drawn scenes.
"""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from transformers import AutoBackbone

from densegcrf.data import scenes
from densegcrf.torch import DenseGCRF

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


class Segmenter(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.backbone = AutoBackbone.from_pretrained("microsoft/resnet-18", out_indices=[2, 3])
        self.classifier, self.crf = nn.Conv2d(128, classes, 1), DenseGCRF(256, classes)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine, deep = self.backbone(image).feature_maps  # At strides 8 and 16.
        scores = self.crf(self.classifier(fine), deep)
        return functional.interpolate(scores, image.shape[2:], mode="bilinear")


def batch(random: np.random.Generator, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = map(np.stack, zip(*(scenes.draw(random) for _ in range(count))))
    return (torch.tensor(images).permute(0, 3, 1, 2) - 115.0) / 58, torch.tensor(labels).long()


def run(steps: int, out: Path) -> dict[str, float]:
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    model = Segmenter(len(scenes.TASK.classes)).eval()  # BatchNorm keeps its statistics.
    held_out, labels = batch(random, 8)
    with torch.no_grad():
        before = functional.cross_entropy(model(held_out), labels).item()

    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)  # One rate for all of it.
    for _ in range(steps):
        images, truth = batch(random, 2)
        optimizer.zero_grad()
        functional.cross_entropy(model(images), truth).backward()
        optimizer.step()

    sizes = {0: "batch", 2: "height", 3: "width"}
    torch.onnx.export(
        model, (held_out[:1],), out, dynamic_shapes=[sizes], external_data=False, verbose=False
    )
    crops = held_out[:3, :, :120, :150]  # Another batch and size than the export's.
    (found,) = onnxruntime.InferenceSession(out).run(None, {"image": crops.contiguous().numpy()})
    with torch.no_grad():
        return {
            "held-out loss before": before,
            "held-out loss after": functional.cross_entropy(model(held_out), labels).item(),
            "largest difference in ONNX Runtime": float(abs(found - model(crops).numpy()).max()),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", type=Path, required=True, help="the ONNX file to write")
    print(json.dumps(run(**vars(parser.parse_args())), indent=2))
