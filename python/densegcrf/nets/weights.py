"""A net's first weights: timm's for the backbones, and a small start for the embeddings."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterable, Iterator, Mapping

import numpy as np

from densegcrf.errors import InputError
from densegcrf.nets import resnet
from densegcrf.nets.streams import EMBEDDINGS, PAIRWISE_SUFFIX
from densegcrf.recipes import Backbone

if TYPE_CHECKING:
    from numpy.typing import NDArray

# |A|^2 / lambda before training. At zero the embeddings have no gradient, and near 1 they
# wreck the unary scores.
START_STIFFNESS = 0.1


def read_timm(source: str) -> dict[str, NDArray[Any]]:
    """The tensors in a .safetensors file, or in a model of that name on Hugging Face."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    try:
        is_file = source.lower().endswith(".safetensors") or Path(source).is_file()
        return dict(load_file(source if is_file else hf_hub_download(source, "model.safetensors")))
    except Exception as error:  # The two libraries' errors share no base class.
        raise InputError(
            f"can't load the weights {source}: {error}\nGive --weights a timm model's name on "
            "Hugging Face, or its model.safetensors file."
        ) from error


def _layers(net: Any, backbone: Backbone) -> Iterator[tuple[resnet.Unit, list[Any]]]:
    """Each unit of each stream, with its convolution's, BatchNorm's and Scale's blobs."""
    params = net.params
    for unit in resnet.units(backbone):
        for suffix in ("", PAIRWISE_SUFFIX):
            if unit.names[0] + suffix in params:
                yield unit, [blob for name in unit.names for blob in params[name + suffix]]


def load_timm(net: Any, backbone: Backbone, tensors: Mapping[str, NDArray[Any]]) -> None:
    """Fills both streams' backbones, or refuses: Caffe wouldn't report a layer left out."""
    expected = {f"{unit.timm_convolution}.weight" for unit in resnet.units(backbone)}
    extra = sorted(key for key in tensors if tensors[key].ndim == 4 and key not in expected)
    if extra:
        raise _misfit(f"they have a further convolution, {extra[0]}")
    for unit, (weight, mean, variance, count, scale, bias) in _layers(net, backbone):
        count.data[...] = 1  # Caffe divides the statistics by this.
        for blob, key in (
            (weight, f"{unit.timm_convolution}.weight"),
            (mean, f"{unit.timm_norm}.running_mean"),
            (variance, f"{unit.timm_norm}.running_var"),
            (scale, f"{unit.timm_norm}.weight"),
            (bias, f"{unit.timm_norm}.bias"),
        ):
            if key not in tensors or tensors[key].shape != blob.data.shape:
                raise _misfit(f"{unit.names[0]} needs {key}, of shape {blob.data.shape}")
            blob.data[...] = tensors[key]


def _misfit(cause: str) -> InputError:
    return InputError(f"the weights don't fit the backbone: {cause}. Use that backbone's weights.")


def neutralise_batch_norm(net: Any, backbone: Backbone) -> None:
    """For a random start. Caffe's own start, a variance of zero, would multiply by 316."""
    for _, (_, _, variance, count, _, _) in _layers(net, backbone):
        variance.data[...] = count.data[...] = 1


def calibrate_embeddings(
    net: Any, inputs: Iterable[NDArray[np.float32]], dimension: int, lam: float
) -> None:
    """Scales the embeddings' random weights so that they start weak, for any backbone."""
    squares = []
    for data in inputs:
        net.blobs["data"].data[0] = data
        embeddings = net.forward(end=EMBEDDINGS)[EMBEDDINGS].reshape(dimension, -1).astype(float)
        squares.append(np.linalg.eigvalsh(embeddings @ embeddings.T)[-1])
    net.params[EMBEDDINGS][0].data[...] *= np.sqrt(START_STIFFNESS * lam / np.mean(squares))
