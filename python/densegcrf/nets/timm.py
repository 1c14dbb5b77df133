"""timm's ResNet weights, under Caffe's layer names. PyTorch isn't needed."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

import numpy as np

from densegcrf.data import text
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
    remedy = "Restore its mean and std, or delete it to use ImageNet's."
    return text.read_json(path, Conventions, remedy, _in_levels) if path.exists() else Conventions()


def _in_levels(config: dict[str, Any]) -> dict[str, Any]:
    stored = config.get("pretrained_cfg") or {}
    keys = ("mean", "std") if stored else ()
    return {key: (np.reshape(stored[key], 3) * 255.0).round(6).tolist() for key in keys}
