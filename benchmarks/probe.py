"""A linear probe on frozen DINOv2 features: a good model whose scores are coarse."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from transformers import AutoModel

from densegcrf.data.images import read_image

MODEL, PATCH = "facebook/dinov2-small", 14
SMALLEST = 336  # A photo with a shorter long side is enlarged to this.
PHOTOS, EPOCHS, VOID = 400, 8, 255
MEAN, DEVIATION = np.float32([124, 116, 104]), np.float32([58, 57, 57])


def samples(folder: Path) -> dict[str, list[tuple[np.ndarray, np.ndarray, np.ndarray]]]:
    """Each photo, its labels and the probe's logits, for "held-out" and "val".

    Of the first PHOTOS in train.txt, three quarters train the probe, and the rest are held out.
    """
    torch.manual_seed(0)
    model = AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16).eval()

    def read(line: str) -> tuple[np.ndarray, np.ndarray, torch.Tensor]:
        photo, labels = line.split()
        image = read_image(folder / photo)
        return image, np.array(Image.open(folder / labels)), features(model, image)

    train = [read(line) for line in (folder / "train.txt").read_text().splitlines()[:PHOTOS]]
    val = [read(line) for line in (folder / "val.txt").read_text().splitlines()]
    classes = 1 + max(int(labels[labels != VOID].max(initial=0)) for _, labels, _ in train + val)
    cut = len(train) * 3 // 4
    probe = trained(train[:cut], classes).requires_grad_(False)
    return {
        name: [(image, labels, probe(values.float())[0].numpy()) for image, labels, values in rows]
        for name, rows in (("held-out", train[cut:]), ("val", val))
    }


@torch.no_grad()
def features(model: torch.nn.Module, image: np.ndarray) -> torch.Tensor:
    """The eighth and the last block's, 1 x 768 x h x w."""
    scale = max(1, SMALLEST / max(image.shape))
    height, width = (round(side * scale / PATCH) for side in image.shape[:2])
    resized = Image.fromarray(image).resize((width * PATCH, height * PATCH), Image.BICUBIC)
    pixels = torch.from_numpy((np.asarray(resized) - MEAN) / DEVIATION).permute(2, 0, 1)[None]
    blocks = model(pixels.bfloat16(), output_hidden_states=True).hidden_states
    tokens = torch.cat([model.layernorm(blocks[index]) for index in (8, 12)], -1)[:, 1:]
    return tokens.reshape(1, height, width, -1).permute(0, 3, 1, 2)


def trained(
    rows: list[tuple[np.ndarray, np.ndarray, torch.Tensor]], classes: int
) -> torch.nn.Module:
    """By the cross-entropy of its enlarged logits, at a third of the photo's size."""
    probe = torch.nn.Conv2d(rows[0][2].shape[1], classes, 1)
    optimiser = torch.optim.AdamW(probe.parameters(), 2e-3)
    steps = torch.cat([torch.randperm(len(rows)) for _ in range(EPOCHS)]).split(4)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, len(steps))
    for batch in steps:
        optimiser.zero_grad()
        for _, labels, values in (rows[index] for index in batch):
            truth = torch.from_numpy(labels[None, 1::3, 1::3]).long()
            logits = functional.interpolate(probe(values.float()), truth.shape[1:], mode="bilinear")
            functional.cross_entropy(logits, truth, ignore_index=VOID).backward()
        optimiser.step()
        schedule.step()
    return probe
