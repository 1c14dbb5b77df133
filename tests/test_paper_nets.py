"""The paper's nets: the stored prototxts, and what they compute beside PyTorch and timm."""

from pathlib import Path

import numpy as np
import pytest

from commands import densegcrf, needs_caffe
from densegcrf.data import scenes
from densegcrf.tasks import TASKS
from reference import error

pytestmark = needs_caffe
STORED = Path(__file__).parents[1] / "prototxt"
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


def test_an_imported_backbone_computes_timms_features(tmp_path):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = timm.create_model("resnet50", output_stride=8, zero_init_last=False)
    model(torch.randn(2, 3, 65, 65))  # Moves BatchNorm's statistics.
    save_file(model.eval().state_dict(), tmp_path / "model.safetensors")
    options = ["--backbone", "resnet50", "--weights", tmp_path / "model.safetensors", "--crop", 17]
    source, run = scenes.write_set(tmp_path, "train", 1, seed=0), tmp_path / "run"
    densegcrf("generate", source, "--classes", 4, *options, "--out", run)
    image = torch.randn(1, 3, 65, 73)
    result = forward(
        run / "deploy.prototxt", run / "initial.caffemodel", "res5c_relu", image, tmp_path
    )
    assert error(result, model.forward_features(image).detach().numpy()) < 1e-4
