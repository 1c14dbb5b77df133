"""The CRF, attached to a net that this package didn't generate."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from densegcrf.data import scenes
from densegcrf.data.samples import net_input
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, text
from densegcrf.nets.resnet import caffe
from densegcrf.recipes import DEEPLAB, Recipe
from densegcrf.workflows.attach import attach
from reference import error

FCN = (Path(__file__).parents[1] / "fcn.prototxt").read_text()
RECIPE = Recipe("tiny", pairwise_cut="res3a", dimension=4, batch=1, iterations=(1, 30))


def attached(folder, source, blob="score", **options):
    (folder / "net.prototxt").write_bytes(source.encode())
    return attach(folder / "net.prototxt", blob, folder / "out", RECIPE, **options)


def test_a_hand_written_fcn_trains_on_from_its_old_accuracy(tmp_path, monkeypatch, make_net):
    monkeypatch.chdir(tmp_path)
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

    command = attached(tmp_path, "\ufeff" + FCN.replace("\n", "\r\n"))
    Path("plain").write_text(FCN)
    old = caffe.Net("plain", caffe.TEST, weights="old.caffemodel")
    new = caffe.Net("out/train.prototxt", caffe.TRAIN, weights="old.caffemodel")
    new.copy_from("out/pairwise.caffemodel")
    before, after = (net.forward(blobs=["up"])["up"].argmax(1) for net in (old, new))
    assert (before == truths[:2, 0]).mean() > 0.7
    assert abs((after == truths[:2, 0]).mean() - (before == truths[:2, 0]).mean()) < 0.01

    subprocess.run(command.replace("YOURS", "old"), shell=True, check=True, capture_output=True)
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


def test_a_forks_layers_pass_through_untouched(tmp_path):
    data = """layer {
      name: "d" type: "ImageSegData" top: "data" top: "label"
      image_data_param { label_type: PIXEL }  # Mine.
    }"""
    shrink = 'layer { type: "Interp" bottom: "label" top: "l8" interp_param { shrink_factor: 8 } }'
    score = r"""layer { name: "c" type: "Convolution" bottom: "data" top: "é \"x"
      convolution_param { num_output: 3 } }"""
    loss = 'layer { name: "a" type: "SegAccuracy" bottom: ["é \\"x", "l8"] top: "a" }'
    attached(tmp_path, "\n".join([data, score, shrink, loss]), 'é "x')
    written = (tmp_path / "out/train.prototxt").read_text(encoding="utf-8")
    assert written.startswith(data)
    assert written.endswith("\n".join([shrink, loss.replace('"é \\"x"', '"gcrf"')]))
    crf = text.parse(written, "").all("layer")[-3]
    assert crf.values("bottom")[0] == 'é "x'
    assert "Interp" not in (tmp_path / "out/deploy.prototxt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("source", "blob", "message"),
    [
        (FCN, "scores", "no blob 'scores'. Its last blobs are: .*score, up, loss"),
        (FCN, "label", "--classes"),
        (FCN[:-10], "score", "line 32"),
        (FCN.replace("layer {", "layers {"), "score", "old format"),
        (FCN.replace('"loss"', '"gcrf"'), "score", "already has a 'gcrf'"),
        ("a {" * 5000, "score", "line 1"),
    ],
    ids=lambda value: value[-12:],
)
def test_refusals(tmp_path, source, blob, message):
    with pytest.raises(InputError, match=message):
        attached(tmp_path, source, blob)
    assert not (tmp_path / "out").exists()
