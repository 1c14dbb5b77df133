"""The CRF, attached to a net that this package didn't generate."""

import shlex
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from densegcrf.attaching import text
from densegcrf.attaching.attach import attach
from densegcrf.data import images, scenes
from densegcrf.data.samples import net_input
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel
from densegcrf.nets.resnet import caffe
from densegcrf.recipes import DEEPLAB, Conventions, Recipe
from reference import error
from small_runs import embedded

FCN = (Path(__file__).parents[1] / "fcn.prototxt").read_text()
RECIPE = Recipe("tiny", pairwise_cut="res3a", dimension=4, batch=1, iterations=(1, 30))


def layer(kind, bottoms, top, options=""):
    reads = " ".join(f'bottom: "{name}"' for name in bottoms.split())
    return f'layer {{ name: "{kind}_{top}" type: "{kind}" {reads} top: "{top}" {options} }}\n'


def conv(bottom, top, options="kernel_size: 1", kind="Convolution", filler="value: 0.1"):
    options = f"convolution_param {{ num_output: 2 {options} weight_filler {{ {filler} }} }}"
    return layer(kind, bottom, top, options)


def pool(bottom, top, side=2):
    options = f"pooling_param {{ pool: AVE kernel_size: {side} stride: {side} }}"
    return layer("Pooling", bottom, top, options)


def noise(*shape, mean=0, std=50):
    options = f"shape {{ dim: {[1, *shape]} }} data_filler {{ type: 'gaussian' "
    return layer(
        "DummyData", "", "data", f"dummy_data_param {{ {options} mean: {mean} std: {std} }} }}"
    )


LOSS = layer("Reduction", "score", "loss", "reduction_param { operation: SUMSQ } loss_weight: 1")
SMALL = noise(3, 32, 32) + conv("data", "score") + LOSS


def deployed():
    net = caffe.Net("out/deploy.prototxt", caffe.TEST, weights="out/pairwise.caffemodel")
    return net, net.blobs["data"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def attached(folder, source, blob="score", recipe=RECIPE, **options):
    (folder / "net.prototxt").write_bytes(source.encode())
    return attach(folder / "net.prototxt", blob, folder / "out", recipe, **options)


def test_a_hand_written_fcn_trains_on_from_its_old_accuracy(tmp_path, make_net):
    random = np.random.default_rng(0)
    drawn = [scenes.draw(random) for _ in range(8)]
    photos = np.array([net_input(image[:97, :97], (97, 97), DEEPLAB) for image, _ in drawn])
    truths = np.array([labels[None, :97, :97] for _, labels in drawn])
    write_hdf5(make_net, photo=photos, truth=truths)
    Path("solver").write_text(
        f"net_param {{ {FCN}\n}} base_lr: 0.02 momentum: 0.9 lr_policy: 'fixed' random_seed: 0"
    )
    solver = caffe.get_solver("solver")
    solver.step(60)
    solver.net.save("old.caffemodel")

    command = attached(
        tmp_path, "\ufeff" + FCN.replace("\n", "\r\n"), net_weights=Path("old.caffemodel")
    )
    Path("plain").write_text(FCN)
    old = caffe.Net("plain", caffe.TEST, weights="old.caffemodel")
    new = caffe.Net("out/train.prototxt", caffe.TRAIN, weights="old.caffemodel")
    new.copy_from("out/pairwise.caffemodel")
    before, after = (net.forward(blobs=["up"])["up"].argmax(1) for net in (old, new))
    assert (before == truths[:2, 0]).mean() > 0.7
    assert abs((after == truths[:2, 0]).mean() - (before == truths[:2, 0]).mean()) < 0.01

    subprocess.run(command, shell=True, check=True, capture_output=True)
    files = ("old", "out/pairwise", "out/gcrf_iter_30")
    theirs, first, trained = (caffemodel.read(Path(f"{name}.caffemodel")).layers for name in files)
    np.testing.assert_equal({name: trained[name] for name in theirs}, theirs)
    assert (trained["conv1_pw"][0] != first["conv1_pw"][0]).any()
    new.copy_from("out/gcrf_iter_30.caffemodel")
    expected = new.forward(blobs=["up"])["up"]
    deploy = caffe.Net("out/deploy.prototxt", caffe.TEST, weights="out/gcrf_iter_30.caffemodel")
    deploy.blobs["data"].reshape(2, 3, 97, 97)
    assert error(deploy.forward(data=new.blobs["data"].data)["up"], expected) < 1e-5


def write_hdf5(make_net, photo, truth):
    """This Python has no h5py, but Caffe can write the file."""
    shapes = " ".join(f"shape {{ dim: {list(array.shape)} }}" for array in (photo, truth))
    make_net(
        f"layer {{ name: 'in' type: 'Input' top: 'a' top: 'b' input_param {{ {shapes} }} }}"
        "layer { name: 'out' type: 'HDF5Output' bottom: 'a' bottom: 'b' "
        "hdf5_output_param { file_name: 'scenes.h5' } }"
    ).forward(a=photo, b=truth)
    Path("scenes.txt").write_text("scenes.h5\n")


TRUNKS = {
    "padded FCN": conv("data", "a", "kernel_size: 3 pad: 28")
    + pool("a", "b", 8)
    + conv("b", "score", "kernel_size: 3"),
    "unpadded U-Net": conv("data", "a", "kernel_size: 9")
    + pool("a", "b")
    + conv("b", "c", "kernel_size: 9")
    + conv("c", "d", "kernel_size: 2 stride: 2", "Deconvolution")
    + layer("Crop", "a d", "e", "crop_param { offset: 8 }")
    + layer("Concat", "e d", "f")
    + conv("f", "score", "kernel_size: 5"),
    "stride 32": conv("data", "a", "kernel_size: 1 pad: 68")
    + conv("a", "score", "kernel_size: 65 stride: 32"),
    "uneven, dilated and in place": layer("Power", "data", "data", "power_param { scale: 2 }")
    + layer("Dropout", "data", "data", "include { phase: TRAIN }")
    + conv("data", "a", "kernel_h: 9 kernel_w: 5 stride_h: 4 stride_w: 2 pad_h: 0 pad_w: 12")
    + conv("a", "b", "kernel_size: 3 dilation: [1, 3]")
    + conv("b", "c", "kernel_size: 5")
    + layer("Crop", "b c", "score", "crop_param { axis: 1 offset: [0, 1, 4] }")
    + layer("ReLU", "score", "score"),
}


@pytest.mark.parametrize(
    ("name", "cut"), [*((name, "res3a") for name in TRUNKS), ("padded FCN", "res2a")]
)
def test_a_dot_moves_the_scores_and_the_embeddings_in_the_same_cell(tmp_path, name, cut):
    recipe = replace(RECIPE, pairwise_cut=cut)
    attached(tmp_path, noise(3, 64, 72) + TRUNKS[name] + LOSS, recipe=recipe)
    net, data = deployed()
    assert tuple(data.shape) == (1, 3, 64, 72)
    for key, (kernel, *bias) in net.params.items():
        if kernel.data.ndim == 4:  # Even filters spread a dot evenly around its place.
            kernel.data[...] = 1 / kernel.data[0].size
        elif key == "input_pw":
            bias[0].data[...] = 0
    for size, dots in [((160, 160), [(64, 96)]), ((171, 230), [(96, 160), (64, 64)])]:
        data.reshape(len(dots), 3, *size)
        data.data[...] = 0
        for index, (y, x) in enumerate(dots):
            data.data[index, :, y, x] = 100
        blobs = net.forward(blobs=["score", "features_pw"])
        for both in zip(blobs["score"], embedded(net, blobs["features_pw"])):
            cells = np.indices(both[0].shape[1:])
            centres = [(cells * each[0]).sum((1, 2)) / each[0].sum() for each in both]
            assert abs(centres[0] - centres[1]).max() < 0.5


@pytest.mark.parametrize(("channels", "mean", "std"), [(1, 3000, 400), (3, 0.5, 0.2), (4, 0, 50)])
def test_the_start_is_set_on_the_nets_own_data(tmp_path, channels, mean, std):
    source = noise(channels, 96, 96, mean=mean, std=std) + pool("data", "a", 4)
    attached(tmp_path, source + conv("a", "score") + LOSS)
    net, data = deployed()
    data.data[...] = np.random.default_rng(0).normal(mean, std, (channels, 96, 96))
    blobs = net.forward(blobs=["input_pw", "features_pw"])
    assert abs(blobs["input_pw"].mean()) < 0.05
    assert blobs["input_pw"].std() == pytest.approx(1, 0.05)
    embeddings = embedded(net, blobs["features_pw"])
    stiffness = np.linalg.norm(embeddings.reshape(4, -1), 2) ** 2 * 21**2 / 24**2
    assert stiffness == pytest.approx(0.1, 0.2)


@pytest.mark.parametrize(
    ("transform", "inputs", "blob"),
    [
        ("scale: 0.5", None, lambda rgb: 0.5 * rgb[::-1]),
        ("mean_value: 110", None, lambda rgb: (rgb - [123.675, 116.28, 103.53])[::-1]),
        ("", "rgb-unit", lambda rgb: rgb / 255),
        ("force_gray: true", None, lambda rgb: rgb.mean(keepdims=True)),
        ("mean_value: [0, 0, 0, 0]", "rgb-raw", lambda rgb: np.append(rgb, 7)),
    ],
)
def test_a_pretrained_stream_sees_the_photo_as_it_was_trained_to(tmp_path, transform, inputs, blob):
    attached(tmp_path, SMALL)
    stream = deployed()[0]
    layers = {name[:-3]: [each.data for each in blobs] for name, blobs in stream.params.items()}
    Path("photos").mkdir()
    images.write_image(Path("photos/a.png"), scenes.draw(np.random.default_rng(0))[0])
    Path("out").rename("first")
    labels = layer("Data", "", "label", "transform_param { scale: 0.01 }")
    feed = layer("ForkData", "", "data", f"transform_param {{ crop_size: 33 {transform} }}")
    source = labels + feed + conv("data", "score") + LOSS
    start = caffemodel.Weights(layers, Conventions(), "")
    with mock.patch("densegcrf.nets.weights.read", return_value=start):
        attached(tmp_path, source, inputs=inputs, photos=Path("photos"))
    net, data = deployed()
    assert tuple(data.shape)[2:] == (33, 33)
    rgb = np.array([200.0, 90, 30] if data.channels > 1 else [203.675, 196.28, 183.53])
    data.data[...] = blob(rgb)[:, None, None]
    net.forward(end="conv1_pw")
    expected = layers["conv1"][0].sum((2, 3)) @ ((rgb - Conventions.mean) / Conventions.std)
    assert error(net.blobs["conv1_pw"].data[0, :, 8, 8], expected) < 0.02


def test_weights_must_fill_every_frozen_layer(tmp_path, make_net):
    for name, source in {
        "good": SMALL,
        "nothing for Convolution_score": SMALL.replace("Convolution_score", "other"),
        "Convolution_score needs": SMALL.replace("kernel_size: 1", "kernel_size: 3"),
    }.items():
        make_net(source).save("my net.caffemodel")
        if name == "good":
            command = attached(tmp_path, SMALL, net_weights=Path("my net.caffemodel"))
            assert shlex.split(command)[-1].startswith(f"{tmp_path}/my net.caffemodel,")
        else:
            with pytest.raises(InputError, match=name):
                attached(tmp_path, SMALL, net_weights=Path("my net.caffemodel"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SMALL.replace("SUMSQ", "SUMSQ coeff: 0"), "no usable gradient"),
        (
            SMALL.replace(
                LOSS,
                layer("BatchNorm", "score", "score", "batch_norm_param { use_global_stats: false }")
                + LOSS,
            ),
            "off the old ones",
        ),
    ],
    ids=["loss", "start"],
)
def test_with_weights_the_net_must_learn_from_where_it_was(tmp_path, make_net, source, message):
    make_net(source).save("mine.caffemodel")
    with pytest.raises(InputError, match=message):
        attached(tmp_path, source, net_weights=Path("mine.caffemodel"))


def test_python_layers_run_and_one_that_resizes_needs_a_grid(tmp_path):
    Path("halving.py").write_text(
        "import caffe\n"
        "class Half(caffe.Layer):\n"
        "    def setup(self, bottom, top): pass\n"
        "    def reshape(self, bottom, top): top[0].reshape(*bottom[0].data[..., ::2, ::2].shape)\n"
        "    def forward(self, bottom, top): top[0].data[...] = bottom[0].data[..., ::2, ::2]\n"
    )
    half = layer("Python", "data", "score", "python_param { module: 'halving' layer: 'Half' }")
    with pytest.raises(InputError, match="--grid"):
        attached(tmp_path, noise(3, 32, 32) + half + LOSS)
    command = attached(tmp_path, noise(3, 32, 32) + half + LOSS, grid=(2, 4))
    assert command.startswith(f"PYTHONPATH={tmp_path} ")
    assert "step: [0.25, 0.25] offset: [0.5, 0.5]" in Path("out/deploy.prototxt").read_text()


def test_a_forks_layers_pass_through_and_what_is_unchecked_is_said(tmp_path, caplog):
    data = """layer {
      name: "d" type: "ImageSegData" top: "data" top: "label"
      image_data_param { label_type: PIXEL }  # Mine, with ${NOTHING} to fill in.
    }"""
    shrink = layer("Interp", "label", "l8", "interp_param { shrink_factor: 8 }")
    trunk = (
        layer("Interp", "data", "a", "interp_param { shrink_factor: 8 zoom_factor: 2 }")
        + layer("BN", "a", "b", "bn_param { bn_mode: LEARN }")
        + layer("Upsample", "b a", "c", "upsample_param { scale: 2 }")
        + conv("c", r"é \"x").replace("num_output: 2", "num_output: ${NUM_LABELS}")
    )
    loss = r'layer { name: "a" type: "SegLoss" bottom: ["é \"x", "l8"] top: "loss" }'
    attached(tmp_path, data + trunk + shrink + loss, 'é "x', placeholders={"NUM_LABELS": "5"})
    written = Path("out/train.prototxt").read_text(encoding="utf-8")
    assert written.startswith(data)
    assert written.endswith(shrink + loss.replace(r'"é \"x"', '"gcrf"'))
    resize, crf = text.parse(written, "").all("layer")[-4:-2]
    assert resize.get("python_param", "param_str") == "step: [0.25, 0.25] offset: [-0.125, -0.125]"
    assert crf.get("convolution_param", "num_output") == "20"
    assert crf.values("bottom") == ['é "x', "features_pw"]
    assert crf.get("type") == "FactoredGCRF"
    assert "l8" not in Path("out/deploy.prototxt").read_text(encoding="utf-8")
    for said in (
        "won't run in this Caffe, which can't read these layers: d (no type ImageSegData)",
        "training mode: BN_b.",
        "that BN_b leave each cell",
        "Not checked: the deploy net",
        "Not checked: that your weights load",
        "drawn scenes",
    ):
        assert said in caplog.text


def test_a_net_that_a_script_feeds_keeps_its_shape(tmp_path, caplog):
    source = 'input: "data" input_dim: [5, 1, 40, 56]' + conv("data", "score") + LOSS
    attached(tmp_path, source)
    assert tuple(deployed()[1].shape) == (1, 1, 40, 56)
    assert "can't train this net" in caplog.text


ODD = pool("data", "a") + conv("a", "b", "kernel_size: 2 stride: 2", "Deconvolution")


@pytest.mark.parametrize(
    ("source", "blob", "message"),
    [
        (FCN, "scores", "no blob 'scores'. Its last blobs are: .*score, up, loss"),
        (FCN, "label", "is an input"),
        (FCN[:-10], "score", "line 32"),
        ("layers { type: RELU }", "score", "run upgrade_net_proto_text"),
        ("layers { type: IMAGE_SEG_DATA }", "score", "FORK/build/tools/upgrade_net_proto_text"),
        (FCN.replace("num_output: 4", "num_output: ${N}"), "score", "--set N=VALUE"),
        (SMALL.replace('"loss"', '"gcrf"'), "score", "already has a 'gcrf'"),
        (SMALL.replace("loss_weight: 1", ""), "score", "no loss"),
        (
            SMALL.replace("loss_weight: 1", "loss_weight: 1 propagate_down: false"),
            "score",
            "no loss",
        ),
        (SMALL.replace("weight: 1", "weight: 1 include { phase: TEST }"), "score", "no loss"),
        (SMALL.replace('bottom: "score"', 'bottom: "data"'), "score", "no loss"),
        (SMALL + layer("Softmax", "score", "score"), "score", "through a Softmax"),
        (noise(3, 33, 33) + ODD + layer("Concat", "b data", "score") + LOSS, "score", "34 vs. 33"),
        ("a {" * 5000, "score", "line 1"),
    ],
    ids=lambda value: value[-12:],
)
def test_refusals(tmp_path, source, blob, message):
    with pytest.raises(InputError, match=message):
        attached(tmp_path, source, blob)
    assert not (tmp_path / "out").exists()
