"""Stock layers that share their memory, and large images."""

from dataclasses import replace

import numpy as np
import pytest

from densegcrf.data import images, scenes
from densegcrf.data.dataset import Dataset
from densegcrf.data.lists import read_list
from densegcrf.nets import loading
from densegcrf.nets.lean import lean
from densegcrf.recipes import Recipe
from densegcrf.runtime.devices import Device
from densegcrf.workflows.generate import generate
from densegcrf.workflows.segmenter import Segmenter
from reference import error

RECIPE = Recipe(backbone="tiny", crop=65, dimension=3)
THREE = replace(RECIPE, resolutions=(1.0, 0.75, 0.5))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    source = scenes.write_set(tmp_path_factory.mktemp("scenes"), "train", 3, seed=0)
    return Dataset.checked(scenes.TASK, read_list(source))


def addresses(net):
    return {blob.data.ctypes.data for name, blob in net.blobs.items() if name.startswith("res")}


@pytest.mark.parametrize("phase", [1, 2])
def test_gradients_are_the_stock_nets_to_the_bit(data, tmp_path, monkeypatch, phase):
    run = generate(data, THREE, tmp_path)
    monkeypatch.chdir(tmp_path)
    layers = loading.read_net(run.train_net(phase), "loss")
    nets = [loading.plain_net(layers), loading.plain_net(lean(layers))]
    for net in nets:
        net.copy_from(str(run.initial_weights))
        random = np.random.default_rng(0)
        for name in (name for name in net.params if name.startswith(("bn", "scale"))):
            for blob in net.params[name]:
                blob.data[...] = random.uniform(0.5, 1, blob.data.shape)
        for _ in range(2):
            net.forward()
            net.backward()
    stock, shared = (
        {n: [b.diff for b in blobs] for n, blobs in net.params.items()} for net in nets
    )
    np.testing.assert_equal(shared, stock)
    assert stock["conv1" if phase == 1 else "conv1_pw"][0].any()
    assert (len(addresses(nets[1])) < len(addresses(nets[0])) - 15) == (phase == 2)


def test_prediction_keeps_no_activations_whatever_the_sizes(data, tmp_path):
    run = generate(data, THREE, tmp_path)
    segmenter = Segmenter(tmp_path, Device.choose(-1, plain=True), weights=run.initial_weights)
    stock = loading.caffe.Net(
        str(run.deploy_net), loading.caffe.TEST, weights=str(run.initial_weights)
    )
    for height, width in ((33, 65), (161, 129), (65, 33)):
        scores = segmenter(images.read_image(data.training[0].image)[:height, :width])
        stock.blobs["data"].reshape(1, 3, height, width)
        expected = stock.forward(data=segmenter.network.parts[0].blobs["data"].data)["scores"][0]
        np.testing.assert_array_equal(scores.crf, expected)
    assert len(addresses(segmenter.network.parts[0])) < len(addresses(stock)) / 3


@pytest.mark.parametrize(("recipe", "side"), [(RECIPE, 400), (THREE, 700)])
def test_tiles_give_the_whole_images_scores(data, tmp_path, recipe, side):
    run = generate(data, recipe, tmp_path)
    segmenter = Segmenter(tmp_path, weights=run.initial_weights)
    image = np.tile(images.read_image(data.training[0].image), (6, 7, 1))[:-5]
    whole = segmenter(image)
    segmenter.network.tile_pixels = side**2
    tiled = segmenter(image)
    assert segmenter.network.parts[0].blobs["data"].count <= 3 * side**2
    assert max(error(tiled.unary, whole.unary), error(tiled.crf, whole.crf)) < 1e-5
