"""What is predicted is what was trained, and no edit reaches one of Caffe's aborts."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from densegcrf.data import images
from densegcrf.errors import InputError
from densegcrf.nets import loading
from densegcrf.runs.run import Run
from densegcrf.runtime.devices import Device
from densegcrf.workflows.export import export
from densegcrf.workflows.generate import generate
from densegcrf.workflows.segmenter import Segmenter
from reference import error
from small_runs import RECIPE, edit, fit, train

caffe, CPU = loading.caffe, Device.choose(-1)
BOTH = ("phase1_train.prototxt", "phase2_train.prototxt")
CLASSIFIER = 'num_output: 4 pad: 1 kernel_size: 3 stride: 1 weight_filler { type: "gaussian"'
WRITING = 'bottom: "data" bottom: "data" hdf5_output_param { file_name: "NOTES" }'
EDITS = {
    "dilation": (
        BOTH,
        f"{CLASSIFIER} std: 0.01 }} dilation: 1",
        f"{CLASSIFIER.replace('pad: 1', 'pad: 2')} std: 0.01 }} dilation: 2",
    ),
    "lambda": (BOTH[1:], "lambda: 1.0", "lambda: 0.25"),
    "bgr": (BOTH, r"\"bgr\": false", r"\"bgr\": true"),
}


def as_trained(run, weights, image, monkeypatch):
    """The scores of the training net itself, in plain Caffe, for a 33 x 33 image."""
    monkeypatch.chdir(run.folder)
    net = caffe.Net(run.train_net(2).name, caffe.TRAIN, weights=str(weights))
    fed = json.loads(net.layers[0].param_str)
    data = ((image - fed["mean"]) / fed["std"]).transpose(2, 0, 1)
    net.blobs["data"].data[0] = data[::-1] if fed["bgr"] else data
    return net.forward(start=list(net.layer_dict)[1], end="crf")["scores"][0]


@pytest.fixture
def image(data):
    return images.read_image(data.training[0].image)[20:53, 20:53]


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_reaches_prediction_the_export_and_later_runs(
    data, image, tmp_path, monkeypatch, name
):
    run = generate(data, RECIPE, tmp_path / "run")
    edit(run, *EDITS[name])
    train(data, RECIPE, run.folder)
    expected = as_trained(run, run.weights(2), image, monkeypatch)
    export(run.folder, tmp_path / "model")
    for folder in (run.folder, tmp_path / "model"):
        assert error(Segmenter(folder)(image).crf, expected) < 1e-4
        stored = json.loads((folder / "settings.json").read_text())
        pixels = ((image - stored["mean"]) / stored["std"]).transpose(2, 0, 1)
        weights = str(Run(folder).final_weights())
        net = caffe.Net(str(folder / "deploy.prototxt"), caffe.TEST, weights=weights)
        scores = net.forward(data=(pixels[::-1] if stored["bgr"] else pixels)[None])["scores"][0]
        assert error(scores, expected) < 1e-4
    still = replace(RECIPE, weights=str(tmp_path / "model"), rates=(1e-12, 1e-12))
    train(data, still, tmp_path / "tuned")
    assert error(Segmenter(tmp_path / "tuned")(image).crf, expected) < 1e-4
    train(data, RECIPE, tmp_path / "second", phase1=run.folder)
    assert (
        error(Segmenter(tmp_path / "second")(image).unary, Segmenter(run.folder)(image).unary)
        < 1e-4
    )


def test_an_added_layer_is_predicted_with_and_fine_tuned(data, image, tmp_path, monkeypatch):
    run = generate(data, RECIPE, tmp_path / "run")
    for file, rate in zip(BOTH, (1, 0)):
        options = f"param {{ lr_mult: {rate} }} scale_param {{ filler {{ value: 3 }} }}"
        added = f'layer {{ name: "mine" type: "Scale" bottom: "res4a" top: "mine" {options} }}\n'
        head = 'layer { name: "fc1_c0" type: "Convolution" bottom: '
        edit(run, [file], f'{head}"res4a"', f'{added}{head}"mine"')
    train(data, RECIPE, run.folder)
    expected = as_trained(run, run.weights(2), image, monkeypatch)
    assert error(Segmenter(run.folder)(image).crf, expected) < 1e-4
    tuned = generate(data, replace(RECIPE, weights=str(run.folder)), tmp_path / "tuned")
    assert error(as_trained(tuned, tuned.initial_weights, image, monkeypatch), expected) < 1e-4
    for phase, rate in ((1, 1), (2, 0)):
        layers = loading.read_net(tuned.train_net(phase), "loss").layer
        assert [layer.param[0].lr_mult for layer in layers if layer.name == "mine"] == [rate]


def test_the_caffe_commands_finish_a_run_with_its_edits(data, image, tmp_path, monkeypatch):
    run = generate(data, RECIPE, tmp_path)
    edit(run, *EDITS["dilation"])
    edit(run, ["phase2_solver.prototxt"], "max_iter: 2", "max_iter: 3")
    first, second = run.stock_commands(None)
    subprocess.run(first, shell=True, check=True, capture_output=True)
    with pytest.raises(InputError, match="hasn't finished phase 2"):
        Segmenter(tmp_path)
    subprocess.run(second, shell=True, check=True, capture_output=True)
    weights = tmp_path / "caffe/phase2_iter_3.caffemodel"
    assert (
        error(Segmenter(tmp_path)(image).crf, as_trained(run, weights, image, monkeypatch)) < 1e-4
    )
    train(data, RECIPE, tmp_path)
    assert not any(tmp_path.glob("phase*_log.csv"))
    weights.unlink()
    with pytest.raises(InputError, match=r"caffe train .* --snapshot caffe/phase2_iter_"):
        Segmenter(tmp_path)


def test_edits_that_disagree_are_refused(data, image, tmp_path):
    run, (_, old, new) = generate(data, RECIPE, tmp_path), EDITS["dilation"]
    edit(run, BOTH[:1], old, new)
    with pytest.raises(InputError, match=r"differ in the layer fc1_c0.*same edit in both"):
        train(data, RECIPE, tmp_path)
    edit(run, BOTH[1:], old, new)
    train(data, RECIPE, tmp_path)
    before = Segmenter(tmp_path)(image).crf
    edit(run, *EDITS["lambda"])
    with pytest.raises(InputError, match=r"layer crf .* edited after phase 2 had finished"):
        train(data, RECIPE, tmp_path)
    np.testing.assert_array_equal(Segmenter(tmp_path)(image).crf, before)
    edit(run, ["deploy.prototxt"], "lambda: 1.0", "lambda: 3.0")
    with pytest.raises(InputError, match=r"both edited.*delete deploy\.prototxt"):
        Segmenter(tmp_path)
    run.deploy_net.unlink()
    np.testing.assert_array_equal(Segmenter(tmp_path)(image).crf, before)


def test_an_edit_of_the_deploy_net_alone_holds(trained, image, caplog):
    edit(trained, ["deploy.prototxt"], "lambda: 1.0", "lambda: 1e6")
    scores = Segmenter(trained.folder)(image)
    assert error(scores.crf * 1e6, scores.unary) < 1e-3
    assert "Your edit of crf" in caplog.text


@pytest.mark.parametrize(
    ("files", "old", "new", "message"),
    [
        (BOTH, "num_output: 32", "num_output: 31", "refuses its layer res3a: .*shape"),
        (BOTH, 'bottom: "pool1"', 'bottom: "pool9"', "Unknown bottom blob 'pool9'"),
        (BOTH, '"ReLU"', '"Relu"', "no layer type 'Relu'"),
        (BOTH, "num_output: 4 ", "num_output: 3 ", "a channel for each class"),
        (BOTH[1:], "lambda: 1.0", "lamda: 1.0", "lamda"),
        (BOTH, r"\"crop\"", r"\"corp\"", "corp"),
        (BOTH, "bias_term: true", "bias_term:", "phase1_train.prototxt:"),
        (["phase1_solver.prototxt"], '"poly"', '"cosine"', "Unknown learning rate policy"),
        (["phase1_solver.prototxt"], "power", 'type: "AdamW" power', "Unknown solver type"),
    ],
)
def test_a_broken_edit_is_named(data, tmp_path, files, old, new, message):
    edit(generate(data, RECIPE, tmp_path), files, old, new, 1)
    with pytest.raises(InputError, match=message):
        train(data, RECIPE, tmp_path)


def test_a_net_that_fits_only_some_sizes_refuses_the_others(trained, image):
    head = 'layer { name: "fc1_c0"'
    fixed = "reshape_param { shape { dim: [1, 32, 5, 5] } }"
    added = f'layer {{ name: "mine" type: "Reshape" bottom: "res4a" top: "mine" {fixed} }}\n{head}'
    edit(
        trained,
        ["deploy.prototxt"],
        f'{head} type: "Convolution" bottom: "res4a"',
        f'{added} type: "Convolution" bottom: "mine"',
    )
    segmenter = Segmenter(trained.folder)
    with pytest.raises(InputError, match=r"at 33x17.* layer mine"):
        segmenter(image[:17])
    assert segmenter(image).crf.shape == (4, 5, 5)


def test_a_blob_or_a_file_past_caffes_limits_is_refused(data, tmp_path):
    many = replace(data, task=replace(data.task, classes=tuple(map(str, range(255)))))
    with pytest.raises(InputError, match=r"2\^31 values.*--dimension"):
        generate(many, replace(RECIPE, dimension=4096, crop=1025), tmp_path)
    with pytest.raises(InputError, match=r"wouldn't fit in a \.caffemodel"):
        generate(many, replace(RECIPE, backbone="resnet50", dimension=4096), tmp_path)


@pytest.mark.parametrize("cut", [0.5, 0.99])
def test_a_truncated_snapshot_is_named(data, tmp_path, cut):
    run = generate(data, RECIPE, tmp_path)
    edit(run, ["phase1_solver.prototxt"], "snapshot: 2", "snapshot: 1")

    def stop(phase, stepper):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(run, CPU, stop)
    state = run.snapshots / "phase1_iter_1.solverstate"
    state.write_bytes(state.read_bytes()[: int(cut * state.stat().st_size)])
    with pytest.raises(InputError, match=r"(?s)iter_1\.solverstate is damaged.*delete it"):
        fit(run, CPU)
    state.unlink()
    fit(run, CPU)
    assert run.finished(2)


@pytest.mark.parametrize(
    "layer",
    [
        f'layer {{ type: "HDF5Output" {WRITING} }}',
        f"layers {{ type: HDF5_OUTPUT {WRITING} }}",
        'layer { name: "p" type: "Python" bottom: "scores" top: "scores" '
        'python_param { module: "theirs" layer: "L" } }',
    ],
)
def test_a_strangers_model_writes_and_imports_nothing(trained, image, tmp_path, monkeypatch, layer):
    notes, model = tmp_path / "notes.txt", tmp_path / "model"
    notes.write_text("mine")
    (tmp_path / "theirs.py").write_text(
        f"import caffe\nopen({str(notes)!r}, 'w').write('imported')\n"
        "class L(caffe.Layer):\n    setup = reshape = forward = lambda *_: None\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    export(trained.folder, model)
    for folder in (model, trained.folder):
        with (folder / "deploy.prototxt").open("a") as net:
            net.write(layer.replace("NOTES", str(notes)))
        for load in (Segmenter, lambda folder: export(folder, tmp_path / "again")):
            with pytest.raises(InputError, match="--trust"):
                load(folder)
    assert notes.read_text() == "mine"
    if "Python" in layer:
        assert Segmenter(model, trust=True)(image).crf.shape == (4, 5, 5)
        assert notes.read_text() == "imported"


def test_a_layer_that_comes_inside_weights_needs_trust_too(data, tmp_path, monkeypatch):
    (tmp_path / "inside.py").write_text(
        "import caffe\nclass L(caffe.Layer):\n"
        "    setup = reshape = forward = backward = lambda *_: None\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    run, head = generate(data, RECIPE, tmp_path / "run"), 'layer { name: "fc1_c0"'
    options = 'python_param { module: "inside" layer: "L" }'
    added = f'layer {{ name: "p" type: "Python" bottom: "res4a" top: "res4a" {options} }}\n'
    edit(run, BOTH, head, added + head)
    train(data, RECIPE, run.folder)
    alone = shutil.copy(run.weights(2), tmp_path / "theirs.caffemodel")
    with pytest.raises(InputError, match=r"Python layer.*--trust"):
        generate(data, replace(RECIPE, weights=str(alone)), tmp_path / "new")
