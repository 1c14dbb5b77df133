"""The paper's nets: the stored prototxts, and what they compute beside PyTorch."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from commands import densegcrf, needs_caffe
from densegcrf.data import scenes
from densegcrf.tasks import TASKS
from reference import error

pytestmark = needs_caffe
STORED = Path(__file__).parents[1] / "prototxt"
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MILITARY_UNIFORM = 652
# NET WEIGHTS BLOB FOLDER: runs FOLDER/image.npy through stock layers, to FOLDER/result.npy.
FORWARD = """
import sys, caffe, numpy as np
path, weights, blob, folder = sys.argv[1:]
net, image = caffe.Net(path, caffe.TEST), np.load(f"{folder}/image.npy")
if weights.endswith(".npz"):
    for key, values in np.load(weights).items():
        net.params[key[:-2]][int(key[-1])].data[...] = values
else:
    net.copy_from(weights)
net.blobs["data"].reshape(*image.shape)
net.blobs["data"].data[...] = image
net.forward(end=blob)
np.save(f"{folder}/result.npy", net.blobs[blob.replace("_relu", "")].data)
"""


def forward(net, weights, blob, image, folder):
    np.save(folder / "image.npy", image)
    densegcrf("run", "python", "-c", FORWARD, net, weights, blob, folder)
    return np.load(folder / "result.npy")


@pytest.mark.parametrize("task", TASKS)
def test_the_stored_prototxts_are_current(task, tmp_path):
    def texts(folder):
        return {path.name: path.read_text() for path in folder.glob("*.prototxt")}

    densegcrf("generate", "--task", task, "--out", tmp_path)
    assert len(texts(tmp_path)) == 5
    assert texts(tmp_path) == texts(STORED / task), "run `make prototxt`"


def test_the_voc_net_is_deeplab_v2(tmp_path):
    torch = pytest.importorskip("torch")
    from deeplab import DeepLab

    image, model = (
        np.random.default_rng(0).normal(0, 50, (1, 3, 65, 225)).astype(np.float32),
        DeepLab(),
    )
    expected = model(torch.from_numpy(image)).numpy()
    arrays = {
        f"{name}/{i}": a.numpy()
        for name, blobs in model.layers.items()
        for i, a in enumerate(blobs)
    }
    np.savez(tmp_path / "weights.npz", **arrays)
    result = forward(
        STORED / "voc/deploy.prototxt", tmp_path / "weights.npz", "unary", image, tmp_path
    )
    assert error(result, expected) < 1e-4


def pretrained(name):
    """The path of a timm model's weights. Only CI insists on a network."""
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(name, "model.safetensors")
    except OSError as error:
        if os.getenv("CI"):
            raise
        pytest.skip(f"{name} can't be downloaded: {error}")


@pytest.mark.parametrize(("backbone", "last"), [("resnet18", "res5b"), ("resnet50", "res5c")])
def test_a_pretrained_backbone_computes_timms_features(tmp_path, backbone, last):
    torch = pytest.importorskip("torch")
    from matplotlib import cbook
    from safetensors.torch import load_file

    import torch_resnet

    name = f"timm/{backbone}.a1_in1k"
    weights = load_file(pretrained(name))
    options = ["--backbone", backbone, "--weights", name, "--crop", 17]
    source, run = scenes.write_set(tmp_path, "train", 1, seed=0), tmp_path / "run"
    densegcrf("generate", source, "--classes", 4, *options, "--out", run)
    photo = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    pixels = (np.asarray(photo.resize((161, 193))) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    image = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]
    result = forward(
        run / "deploy.prototxt", run / "initial.caffemodel", f"{last}_relu", image, tmp_path
    )
    assert error(result, torch_resnet.features(weights, image).numpy()) < 1e-4
    # The model's own classifier must recognise Caffe's features of an officer in uniform.
    scores = weights["fc.weight"].numpy() @ result.mean((0, 2, 3)) + weights["fc.bias"].numpy()
    assert MILITARY_UNIFORM in np.argsort(scores)[-5:]
