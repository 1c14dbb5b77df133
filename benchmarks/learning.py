"""Trains `densegcrf.torch.DenseGCRF` on real photos, beside a control that is trained as long.

    python benchmarks/learning.py DATA --classes 7

DATA holds train.txt and val.txt, with `image label` lines. A two-layer head is first trained on
the features of a frozen ResNet-18. Each row then trains it further, with and without the module,
on the same samples and with one optimiser and rate for everything.
"""

from __future__ import annotations

import argparse
import copy
import functools
from pathlib import Path
from typing import Any, Callable

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from densegcrf.torch import DenseGCRF

SIZE, GRID, CHANNELS, BATCH = 256, 16, 768, 8
Photos = tuple[Tensor, Tensor, list[Tensor]]  # Features, each cell's shares of classes, labels.


def adamw(rate: float) -> Callable[[Any], torch.optim.Optimizer]:
    return functools.partial(torch.optim.AdamW, lr=rate, fused=True)


def sgd(rate: float) -> Callable[[Any], torch.optim.Optimizer]:
    return functools.partial(torch.optim.SGD, lr=rate, momentum=0.9, weight_decay=1e-4)


# The optimiser, and the side of the training crops in cells.
ROWS = {
    "AdamW, 1e-4": (adamw(1e-4), GRID),
    "AdamW, 3e-4": (adamw(3e-4), GRID),
    "AdamW, 1e-3": (adamw(1e-3), GRID),
    "SGD, 0.01": (sgd(0.01), GRID),
    "AdamW, 3e-4, on crops": (adamw(3e-4), 10),
}


def resnet18(weights: dict[str, Tensor], image: Tensor) -> Tensor:
    """Its last two stages, side by side at stride 16."""

    def convolve(x: Tensor, name: str, norm: str, stride: int = 1) -> Tensor:
        kernel = weights[f"{name}.weight"]
        roles = ("running_mean", "running_var", "weight", "bias")
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        return functional.batch_norm(x, *(weights[f"{norm}.{role}"] for role in roles))

    x, outputs = functional.max_pool2d(convolve(image, "conv1", "bn1", 2).relu(), 3, 2, 1), {}
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = convolve(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = outputs[block] = (x + convolve(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return torch.cat([outputs["layer3.1"], functional.interpolate(x, GRID, mode="bilinear")], 1)


def read(listing: Path, classes: int) -> Photos:
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    features, shares, labels = [], [], []
    for image, label in map(str.split, listing.read_text().splitlines()):
        rgb = np.array(Image.open(listing.parent / image).convert("RGB").resize((SIZE, SIZE)))
        rgb = (rgb / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        features.append(resnet18(weights, torch.tensor(rgb).float().permute(2, 0, 1)[None]))
        labels.append(torch.tensor(np.array(Image.open(listing.parent / label))))
        one_hot = labels[-1] == torch.arange(classes)[:, None, None]
        shares.append(functional.adaptive_avg_pool2d(one_hot.float(), GRID))
    return torch.cat(features), torch.stack(shares), labels


class Model(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        layers = nn.Conv2d(CHANNELS, 128, 1), nn.ReLU(), nn.Conv2d(128, classes, 1)
        self.head, self.crf = nn.Sequential(*layers), None

    def forward(self, features: Tensor) -> Tensor:
        scores = self.head(features)
        return self.crf(scores, features) if self.crf else scores


def train(model: Model, photos: Photos, make: Any, side: int, steps: int, seed: int) -> Model:
    optimizer, random = make(model.parameters()), np.random.default_rng(seed)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        chosen = random.integers(len(photos[0]), size=BATCH)
        top, left = random.integers(GRID - side + 1, size=2)
        features, shares = (t[chosen, :, top : top + side, left : left + side] for t in photos[:2])
        optimizer.zero_grad()
        functional.cross_entropy(model(features), shares).backward()
        optimizer.step()
        schedule.step()
    return model


@torch.no_grad()
def miou(model: Model, photos: Photos) -> float:
    """From one confusion matrix, at each photo's own size."""
    features, shares, labels = photos
    classes, counts = shares.shape[1], 0
    for scores, truth in zip(model(features), labels):
        found = functional.interpolate(scores[None], truth.shape, mode="bilinear")[0].max(0)[1]
        counts += torch.bincount(
            (truth.long() * classes + found).flatten(), minlength=256 * classes
        )
    counts = counts.view(256, classes)[:classes]
    return 100 * (counts.diag() / (counts.sum(0) + counts.sum(1) - counts.diag())).nanmean().item()


@torch.no_grad()
def stiffness(crf: DenseGCRF, photos: Photos) -> float:
    """The largest in any photo."""
    features, weight, bias = crf.factors(photos[0], (GRID, GRID))
    a = functional.conv2d(features, weight[:, :, None, None], bias)
    a = a.reshape(len(a), crf.dimension, -1)
    return torch.linalg.eigvalsh(a @ a.mT).max().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--steps", type=int, default=1000, help="in each of the two phases")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    classes, steps = arguments.classes, arguments.steps
    training, validation = (read(arguments.data / f, classes) for f in ("train.txt", "val.txt"))
    results: dict[str, list[tuple[float, ...]]] = {name: [] for name in ROWS}
    for seed in range(arguments.seeds):
        torch.manual_seed(seed)
        first = train(Model(classes), training, adamw(1e-3), GRID, steps, seed + 1000)
        start = copy.deepcopy(first)
        start.crf = DenseGCRF(CHANNELS, classes)
        before, added = miou(first, validation), miou(start, validation)
        print(f"Seed {seed}: mIoU {before:.2f}, and {added:.2f} with a new module", flush=True)
        for name, options in ROWS.items():
            control, ours = (
                train(copy.deepcopy(model), training, *options, steps, seed)
                for model in (first, start)
            )
            scores = miou(control, validation), miou(ours, validation)
            results[name].append((*scores, stiffness(ours.crf, validation)))
    print("\n| Training | Control | With the CRF | Gain for each seed | Stiffness |")
    print("| --- " * 5 + "|")
    for name, rows in results.items():
        control, ours, largest = np.transpose(rows)
        gains = ", ".join(f"{gain:+.1f}" for gain in ours - control)
        print(
            f"| {name} | {control.mean():.1f} | {ours.mean():.1f} | {gains} | {largest.max():.1f} |"
        )


if __name__ == "__main__":
    main()
