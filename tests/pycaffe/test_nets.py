"""The generated nets, and their first weights."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.ndimage import map_coordinates

from densegcrf.data import scenes
from densegcrf.data.dataset import Dataset
from densegcrf.data.lists import read_list
from densegcrf.data.samples import Samples
from densegcrf.errors import InputError
from densegcrf.inference.scores import Scores
from densegcrf.nets import prototxts, timm, weights
from densegcrf.recipes import BACKBONES, Recipe
from densegcrf.runs.settings import Settings
from densegcrf.runtime.devices import Device
from densegcrf.runtime.pycaffe import quiet_caffe
from densegcrf.tasks import TASKS
from densegcrf.workflows.generate import generate
from densegcrf.workflows.segmenter import Segmenter
from reference import error
from small_runs import fit

caffe = quiet_caffe()


SHAPES = {"resnet18": ((2, 2, 2, 2), (3, 3), 1), "resnet50": ((3, 4, 6, 3), (1, 3, 1), 4)}


def timm_resnet(name):
    """Seeded tensors under the names and shapes that timm gives this ResNet's."""
    random, (counts, kernels, expansion) = np.random.default_rng(0), SHAPES[name]
    convolutions, channels = {("conv1", "bn1"): (64, 3, 7, 7)}, 64
    for stage, count in enumerate(counts):
        widths = [64 << stage] * (len(kernels) - 1) + [expansion * 64 << stage]
        for block in range(count):
            at = f"layer{stage + 1}.{block}."
            if channels != widths[-1]:
                convolutions[f"{at}downsample.0", f"{at}downsample.1"] = (
                    widths[-1],
                    channels,
                    1,
                    1,
                )
            for number, (width, size) in enumerate(zip(widths, kernels), 1):
                convolutions[f"{at}conv{number}", f"{at}bn{number}"] = (width, channels, size, size)
                channels = width
    tensors = {"fc.weight": np.zeros((1000, 512))}
    for (convolution, norm), shape in convolutions.items():
        tensors[f"{convolution}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for name in ("weight", "running_var"):
            tensors[f"{norm}.{name}"] = random.uniform(0.5, 1.5, shape[0])
        for name in ("bias", "running_mean"):
            tensors[f"{norm}.{name}"] = random.normal(0, 0.1, shape[0])
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def windows(x, size, stride, dilation):
    pad = size // 2 * dilation
    padded = np.pad(x, ((0, 0), (pad, pad), (pad, pad)))
    view = np.lib.stride_tricks.sliding_window_view(padded, (2 * pad + 1,) * 2, (1, 2))
    return view[:, ::stride, ::stride, ::dilation, ::dilation]


def numpy_resnet(name, tensors, x):
    """The output of each block, at stride 8."""

    def unit(x, convolution, norm, stride=1, dilation=1):
        kernel = tensors[f"{convolution}.weight"]
        x = np.tensordot(
            kernel, windows(x, kernel.shape[-1], stride, dilation), ([1, 2, 3], [0, 3, 4])
        )
        mean, variance, scale, bias = (
            tensors[f"{norm}.{name}"][:, None, None]
            for name in ("running_mean", "running_var", "weight", "bias")
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias

    x = windows(unit(x, "conv1", "bn1", 2).clip(0), 3, 2, 1).max((3, 4))
    outputs = {}
    counts, kernels, _ = SHAPES[name]
    for stage, block in ((s, b) for s in range(4) for b in range(counts[s])):
        at, dilation = f"layer{stage + 1}.{block}.", (1, 1, 2, 4)[stage]
        stride, branch = 2 if (stage, block) == (1, 0) else 1, x
        for index in range(len(kernels)):
            names, geometry = (f"{at}conv{index + 1}", f"{at}bn{index + 1}"), (1, dilation)
            if index == kernels.index(3) and not block:  # This one has the stage's stride in timm.
                geometry = (stride, max(1, dilation // 2))
            branch = unit(branch.clip(0), *names, *geometry)
        if at + "downsample.0.weight" in tensors:
            x = unit(x, at + "downsample.0", at + "downsample.1", stride)
        x = outputs[at] = (x + branch).clip(0)
    return outputs


@pytest.fixture(scope="module")
def tensors():
    return timm_resnet("resnet18")


@pytest.fixture
def data(tmp_path):
    source = scenes.write_set(tmp_path / "scenes", "train", 4, seed=0)
    return Dataset.checked(scenes.TASK, read_list(source))


def load(net, tensors, folder, name="resnet18"):
    save_file(tensors, str(folder / "model.safetensors"))
    backbone = BACKBONES[name]
    weights.fill_backbones(net, backbone, timm.read(str(folder / "model.safetensors"), backbone))


@pytest.mark.parametrize(("name", "last"), [("resnet18", "res5b"), ("resnet50", "res5c")])
def test_both_streams_compute_timms_features(make_net, tmp_path, name, last):
    tensors = timm_resnet(name)
    net = make_net(
        str(prototxts.deploy_net(Settings(TASKS["voc"], Recipe(name, crop=73, dimension=3))))
    )
    load(net, tensors, tmp_path, name)
    data = np.random.default_rng(1).standard_normal((1, 3, 73, 73))
    assert net.forward(data=data, end="embeddings_pw")["embeddings_pw"].shape == (1, 63, 10, 10)
    expected = numpy_resnet(name, tensors, data[0])
    assert error(net.blobs[last].data[0], expected[max(expected)]) < 1e-4
    assert error(net.blobs["res4a_pw"].data[0], expected["layer3.0."]) < 1e-4
    assert "res4b_pw" not in net.blobs


@pytest.mark.parametrize(
    ("key", "shape"),
    [
        ("layer4.1.bn2.running_var", None),
        ("conv1.weight", (64, 1, 7, 7)),
        ("layer1.2.conv1.weight", (64, 64, 3, 3)),
    ],
)
def test_weights_of_another_net_are_refused(make_net, tensors, tmp_path, key, shape):
    net = make_net(str(prototxts.deploy_net(Settings(TASKS["parts"], Recipe(crop=17)))))
    changed = {name: tensor for name, tensor in tensors.items() if name != key}
    if shape:
        changed[key] = np.zeros(shape, np.float32)
    with pytest.raises(InputError, match=f"{key}|conv1 needs"):
        load(net, changed, tmp_path)


@pytest.mark.parametrize("lam", [0.01, 30])
def test_the_embeddings_start_weak_but_not_at_zero(data, tmp_path, lam):
    recipe = Recipe(backbone="tiny", crop=81, dimension=8, lam=lam)
    run = generate(data, recipe, tmp_path / "run")
    net = caffe.Net(str(run.deploy_net), caffe.TEST, weights=str(run.initial_weights))
    net.forward(
        data=Samples.of("", data.task, recipe, run.settings().conventions, 2).make(
            data.training, 100
        )[0][None]
    )
    stiffness = np.linalg.norm(net.blobs["embeddings_pw"].data.reshape(8, -1), 2) ** 2 / lam
    assert 0.01 < stiffness < 0.5


def test_each_phase_changes_only_its_own_convolutions(data, tmp_path):
    recipe = Recipe(backbone="tiny", crop=33, iterations=(3, 3))
    run = generate(data, recipe, tmp_path / "run")
    fit(run, Device.choose())
    net = caffe.Net(str(run.deploy_net), caffe.TEST)
    states = []
    for path in (run.initial_weights, run.weights(1), run.weights(2)):
        net.copy_from(str(path))
        states.append(
            {name: [b.data.tobytes() for b in blobs] for name, blobs in net.params.items()}
        )
    convolutions = {name for name in net.params if net.layer_dict[name].type == "Convolution"}
    pairwise = {name for name in convolutions if name.endswith("_pw")}
    for before, after, expected in zip(states, states[1:], (convolutions - pairwise, pairwise)):
        assert {name for name in before if before[name] != after[name]} == expected
    with pytest.raises(InputError, match="megapixels"):
        Segmenter(run.folder)(np.broadcast_to(np.uint8(0), (60000, 60000, 3)))


def test_scores_are_interpolated_with_aligned_corners():
    scores = np.random.default_rng(0).standard_normal((5, 4, 6)).astype(np.float32)
    points = np.mgrid[:25, :35] / 8
    expected = np.argmax([map_coordinates(plane, points, order=1) for plane in scores], 0)
    np.testing.assert_array_equal(Scores(-scores, scores, (25, 35)).labels(), expected)
