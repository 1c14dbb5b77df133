"""timm's ResNet weights, under Caffe's layer names. PyTorch isn't needed."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any, Mapping

import numpy as np

from densegcrf.errors import InputError
from densegcrf.nets import resnet
from densegcrf.nets.caffemodel import Weights
from densegcrf.recipes import BACKBONES, Backbone, Conventions


def read(source: str, backbone: Backbone) -> Weights:
    """From a .safetensors file, or from the model of that name on Hugging Face."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    try:
        path = Path(source)
        if not (path.suffix.lower() == ".safetensors" or path.is_file()):
            path = Path(hf_hub_download(source, "model.safetensors"))
            hf_hub_download(source, "config.json")
        tensors = load_file(str(path))
    except Exception as error:  # The two libraries' errors share no base class.
        raise InputError(
            f"can't load the weights {source}: {error}\nGive --weights a timm model's name on "
            "Hugging Face, its model.safetensors file, or a .caffemodel."
        ) from error
    return Weights(_layers(tensors, backbone, source), _conventions(path), source)


def _layers(tensors: Mapping[str, Any], backbone: Backbone, source: str) -> dict[str, list[Any]]:
    def convolutions(backbone: Backbone) -> set[str]:
        return {f"{unit.timm_convolution}.weight" for unit in resnet.units(backbone)}

    held = {key for key in tensors if tensors[key].ndim == 4}
    try:
        if held != convolutions(backbone):
            raise KeyError(min(held ^ convolutions(backbone)))
        layers: dict[str, list[Any]] = {}
        for unit in resnet.units(backbone):
            mean, variance, scale, bias = (
                tensors[f"{unit.timm_norm}.{name}"]
                for name in ("running_mean", "running_var", "weight", "bias")
            )
            weight = tensors[f"{unit.timm_convolution}.weight"]
            # Caffe divides the statistics by BatchNorm's third blob.
            layers.update(zip(unit.names, ([weight], [mean, variance, np.ones(1)], [scale, bias])))
    except KeyError as error:
        fitting = [
            name
            for name, other in BACKBONES.items()
            if held == convolutions(other) != convolutions(backbone)
        ]
        remedy = f"--backbone {fitting[0]}" if fitting else "a plain ResNet's weights"
        raise InputError(
            f"{source} doesn't fit the backbone: only one of them has {error}. Use {remedy}."
        ) from None
    return layers


def _conventions(weights: Path) -> Conventions:
    """As the config.json beside the weights says, or else ImageNet's usual mean and deviation."""
    path = weights.with_name("config.json")
    with contextlib.suppress(FileNotFoundError):
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig")).get("pretrained_cfg")
            if stored:
                mean, std = (np.reshape(stored[key], 3) * 255.0 for key in ("mean", "std"))
                return Conventions(tuple(mean.round(6).tolist()), tuple(std.round(6).tolist()))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(
                f"can't read the mean and std in {path} ({error!r}). Restore the file, or delete "
                "it to use ImageNet's."
            ) from None
    return Conventions()
