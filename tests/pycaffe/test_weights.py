"""Starting from .caffemodel files, and from timm's."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from densegcrf.data import scenes
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, resnet, timm
from densegcrf.recipes import BACKBONES, DEEPLAB, Conventions, Recipe
from densegcrf.workflows.generate import generate
from densegcrf.workflows.segmenter import Segmenter
from reference import error
from small_runs import train

caffe, TINY = resnet.caffe, BACKBONES["tiny"]


def recipe(**changes):
    return Recipe(backbone="tiny", crop=33, dimension=2, iterations=(1, 1), **changes)


@pytest.fixture(scope="module")
def arrays(data, tmp_path_factory):
    """A unary stream's layers, with seeded values."""
    run = generate(data, recipe(crf="none", seed=7), tmp_path_factory.mktemp("run"))
    layers = caffemodel.read(run.initial_weights).layers
    random = np.random.default_rng(0)
    return {
        name: [(array * random.uniform(0.5, 1)).astype(np.float32) for array in blobs]
        for name, blobs in layers.items()
    }


def write_foreign(path, arrays, legacy=False):
    """With Caffe's own schema, and no sign of this package."""
    net = caffe.proto.caffe_pb2.NetParameter(name="deeplab")
    for name, blobs in arrays.items():
        layer = (net.layers if legacy else net.layer).add(name=name)
        for array in blobs:
            blob = layer.blobs.add(data=array.ravel().tolist())
            if legacy:
                blob.num, blob.channels, blob.height, blob.width = (1, 1, 1, *array.shape)[-4:]
            else:
                blob.shape.dim.extend(array.shape)
    path.write_bytes(net.SerializeToString())
    return path


@pytest.mark.parametrize("legacy", [False, True])
def test_a_deeplab_model_skips_phase_1_and_brings_its_conventions(
    data, arrays, tmp_path, caplog, legacy
):
    caplog.set_level("INFO", "densegcrf")
    model = write_foreign(tmp_path / "m.caffemodel", arrays, legacy)
    train(data, recipe(), tmp_path / "run", phase1=model)
    assert "Phase 1 is skipped. Its weights score" in caplog.text
    segmenter = Segmenter(tmp_path / "run")
    assert (
        segmenter.settings.conventions
        == caffemodel.read(segmenter.run.weights(2)).conventions
        == DEEPLAB
    )
    first = caffemodel.read(segmenter.run.initial_weights).layers
    np.testing.assert_array_equal(first["conv1_pw"][0], arrays["conv1"][0])
    assert not segmenter.run.log(1).exists()
    image = data.training[0].read(scenes.TASK)[0][:33, :33]
    stock = caffe.Net(
        str(segmenter.run.deploy_net), caffe.TEST, weights=str(write_foreign(model, arrays))
    )
    bgr = (image[..., ::-1] - [104.008, 116.669, 122.675]).transpose(2, 0, 1)
    expected = stock.forward(data=bgr[None], end="unary")["unary"][0]
    assert error(segmenter(image).unary, expected) < 1e-4


def test_a_convolutions_bias_moves_into_its_batch_norm(data, arrays, tmp_path):
    biased = {**arrays, "conv1": [*arrays["conv1"], np.arange(16.0)]}
    weights = str(write_foreign(tmp_path / "m.caffemodel", biased))
    run = generate(data, recipe(weights=weights), tmp_path / "run")
    mean, _, count = caffemodel.read(run.initial_weights).layers["bn_conv1"]
    np.testing.assert_allclose(mean / count, -np.arange(16), 1e-6)


def test_no_layer_is_left_unloaded(data, arrays, tmp_path):
    model, out = tmp_path / "m.caffemodel", tmp_path / "run"
    for name, blobs, message in (
        ("bn3a_branch2b", [], "bn3a_branch2b needs .* no such layer"),
        ("conv1", [np.zeros((16, 1, 7, 7))], r"conv1 needs \[\(16, 3, 7, 7\)\]"),
        ("conv1", [np.full((16, 3, 7, 7), np.nan)], "conv1 isn't finite"),
        ("fc1_c0", [], "fc1_c0 needs"),
    ):
        with pytest.raises(InputError, match=message):
            generate(data, recipe(), out, write_foreign(model, {**arrays, name: blobs}))
    generate(data, recipe(weights=str(model)), out)  # A backbone needs no classifier.
    for content in (model.read_bytes()[:5000], b"", b"<html>"):
        model.write_bytes(content)
        with pytest.raises(InputError, match="Replace it with a whole copy"):
            caffemodel.read(model)


def test_timms_preprocessing_comes_from_its_config(tmp_path):
    tensors = {}
    for unit in resnet.units(TINY):
        tensors[f"{unit.timm_convolution}.weight"] = np.zeros((1, 1, 1, 1))
        for name in ("running_mean", "running_var", "weight", "bias"):
            tensors[f"{unit.timm_norm}.{name}"] = np.zeros(1)
    path = str(tmp_path / "model.safetensors")
    save_file(tensors, path)
    assert timm.read(path, TINY).conventions == Conventions()
    config = {"pretrained_cfg": {"mean": [0.5, 0.5, 0.2], "std": [1, 1, 1]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert timm.read(path, TINY).conventions == Conventions((127.5, 127.5, 51), (255, 255, 255))
    with pytest.raises(InputError, match="Use --backbone tiny"):
        timm.read(path, BACKBONES["resnet50"])
