"""FactoredGCRFLayer, and the rewrite that puts it in a net."""

import numpy as np
import pytest
from google.protobuf import text_format

import reference
from crf_nets import feed, net_text, run, worst
from densegcrf.nets.factor import fused
from densegcrf.runtime.pycaffe import quiet_caffe

caffe = quiet_caffe()
SHAPES = [1, 3, 1, 1], [1, 5, 1, 1]
WIRING = 'bottom: "unary" bottom: "pairwise" top: "scores"'


def layer_text(options="", convolution="num_output: 12", wiring=WIRING, shapes=SHAPES, force=True):
    wiring = f"{wiring} convolution_param {{ {convolution} }}"
    return net_text(options, shapes, wiring, force, "FactoredGCRF")


def load(net, *arrays):
    for blob, array in zip(net.params["crf"], arrays):
        blob.data[...] = array.reshape(blob.data.shape)


def parameter_gradients(net):
    return [blob.diff.squeeze() for blob in net.params["crf"]]


@pytest.mark.parametrize(
    ("options", "top", "lam", "scale"),
    [
        ("", "scores", 1, 1),
        ("solver: DIRECT saturation_pixels: 99", "unary", 1, 1),
        ("lambda: 2.5 reference_pixels: 180", "scores", 2.5, 2),
        ("saturation_pixels: 5", "scores", 1, 1 / 3),
    ],
)
def test_it_agrees_with_float64_and_accumulates(make_net, options, top, lam, scale):
    unary, features, weight, bias, grad_x = reference.factored_problem((2, 5, 4, 3, 5, 9))
    net = make_net(layer_text(options, wiring=WIRING.replace("scores", top)))
    load(net, weight, bias)
    expected = reference.factored(unary, features, scale * weight, scale * bias, grad_x, lam)
    for calls in (1, 2):
        assert worst(run(net, unary, features, grad_x, top), expected) < 1e-5
        assert worst(parameter_gradients(net), [calls * scale * g for g in expected[3:]]) < 1e-4


@pytest.mark.parametrize("wanted", [*np.eye(4, dtype=int).tolist(), [0, 0, 0, 0]])
def test_only_wanted_gradients_are_written(make_net, wanted):
    unary, features, weight, bias, _ = reference.factored_problem((1, 5, 4, 3, 1, 1), 1)
    wiring = 'bottom: "b" bottom: "a" top: "scores" loss_weight: 1'
    wiring += "".join(f" propagate_down: {flag}" for flag in wanted[:2])
    wiring += "".join(f" param {{ lr_mult: {flag} }}" for flag in wanted[2:])
    learners = """layer { name: "b" type: "Bias" bottom: "unary" top: "b" }
        layer { name: "a" type: "Bias" bottom: "pairwise" top: "a" } layer { name: "crf" """
    net = make_net(layer_text(wiring=wiring, force=False).replace('layer { name: "crf"', learners))
    load(net, weight, bias)
    feed(net, unary, features)
    net.forward()
    net.backward()
    expected = reference.factored(unary, features, weight, bias, np.ones_like(unary))[1:]
    found = net.blobs["b"].diff, net.blobs["a"].diff, *parameter_gradients(net)
    assert worst(found, [flag * gradient for flag, gradient in zip(wanted, expected)]) < 1e-5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"options": "solver: CG"}, "no CG solver"),
        ({"options": "reference_pixels: 1 saturation_pixels: 1"}, "not both"),
        ({"convolution": ""}, "multiple of the 3 labels, but is 0"),
        ({"convolution": "num_output: 13"}, "multiple of the 3 labels, but is 13"),
        ({"convolution": "num_output: 15000"}, "D up to 4096"),
        ({"convolution": "num_output: 12 kernel_size: 3"}, "must be 1x1"),
        ({"convolution": "num_output: 12 pad_h: 1 pad_w: 0"}, "must be 1x1"),
        ({"shapes": ([1, 3, 1, 1], [1, 5, 2, 1])}, "same stride"),
        ({"wiring": 'bottom: "unary" top: "scores"'}, "two bottoms"),
        ({"wiring": WIRING + " param {}" * 3}, "one param for the weight"),
        (
            {"wiring": WIRING + " blobs { shape { dim: 60 } data: [" + "0," * 59 + "0] }"},
            "don't fit",
        ),
    ],
)
def test_bad_layers_are_exceptions(make_net, changes, message):
    with pytest.raises(ValueError, match=f"FactoredGCRF layer 'crf': .*{message}"):
        make_net(layer_text(**changes))


def test_the_net_survives_bad_input(make_net):
    unary, features, weight, _, grad_x = reference.factored_problem((1, 5, 4, 3, 2, 2))
    net = make_net(layer_text(convolution="num_output: 12 bias_term: false"))
    load(net, weight)
    with pytest.raises(ValueError, match="doesn't fit features of 4 channels"):
        run(net, unary, features[:, :4], grad_x)
    with pytest.raises(ValueError, match="gradients of image 0 hold NaN"):
        run(net, unary, features, grad_x * np.nan)
    found = *run(net, unary, features, grad_x), *parameter_gradients(net)
    assert worst(found, reference.factored(unary, features, weight, None, grad_x)) < 1e-5


def convolution(name, outputs):
    return f"""layer {{ name: "{name}" type: "Convolution" bottom: "image" top: "{name}"
        param {{ lr_mult: 2 }} convolution_param {{ num_output: {outputs} kernel_size: 1
        weight_filler {{ type: "gaussian" std: 0.2 }} bias_filler {{ type: "uniform" }} }} }}"""


LAYERS = {
    "unary": convolution("unary", 3),
    "embed": convolution("embed", 12),
    "other": convolution("other", 3),
    "relu": 'layer { name: "relu" type: "ReLU" bottom: "unary" top: "unary" }',
    "blur": 'layer { name: "blur" type: "TanH" bottom: "embed" top: "embed" }',
    "crf": """layer { name: "crf" type: "DenseGCRF" bottom: "unary" bottom: "embed" top: "scores"
        python_param { param_str: "lambda: 2" } }""",
    "loss": 'layer { name: "loss" type: "EuclideanLoss" bottom: ["scores", "other"] top: "loss" }',
}


def plain(order, old="", new=""):
    text = """layer { name: "image" type: "Input" top: "image"
        input_param { shape { dim: [2, 5, 4, 7] } } }"""
    for name in order.split():
        text += LAYERS[name].replace(old, new) if name in ("embed", "crf") else LAYERS[name]
    return text_format.Parse(text, caffe.proto.caffe_pb2.NetParameter())


@pytest.mark.parametrize("order", ["unary embed other crf loss", "other unary embed relu crf loss"])
def test_a_fused_net_continues_the_plain_ones_training(tmp_path, order):
    def start(net):
        settings = caffe.proto.caffe_pb2.SolverParameter(
            net_param=net, base_lr=0.01, momentum=0.9, lr_policy="fixed", iter_size=2
        )
        settings.random_seed, settings.snapshot_prefix = 1, str(tmp_path / "net")
        (tmp_path / "solver.prototxt").write_text(str(settings))
        solver = caffe.get_solver(str(tmp_path / "solver.prototxt"))
        solver.net.blobs["image"].data[...] = np.random.default_rng(0).normal(size=(2, 5, 4, 7))
        return solver

    def weights(solver):
        return [blob.data.copy() for blobs in solver.net.params.values() for blob in blobs]

    before, after = start(plain(order)), start(fused(plain(order)))
    assert "embed" not in after.net.blobs
    assert worst(weights(after), weights(before)) == 0
    before.step(2)
    before.snapshot()
    after.restore(str(tmp_path / "net_iter_2.solverstate"))
    halfway = weights(before)
    for solver in (before, after):
        solver.step(2)
    moves = [list(map(np.subtract, weights(solver), halfway)) for solver in (after, before)]
    assert worst(*moves) < 1e-3


@pytest.mark.parametrize(
    ("order", "old", "new"),
    [
        ("embed unary crf", "", ""),
        ("unary embed blur crf", "", ""),
        ("unary embed crf blur", "", ""),
        ("unary embed crf", "lambda: 2", "solver : CG"),
        ("unary embed crf", "kernel_size: 1", "kernel_size: 3"),
        ("unary embed crf", "kernel_size: 1", "kernel_size: 1 pad: 1"),
        ("unary embed crf", "kernel_size: 1", "kernel_size: 1 group: 2"),
        ("unary embed crf", 'top: "embed"', 'top: "embed" loss_weight: 1'),
        ("unary embed crf", 'top: "scores"', 'top: "scores" include { phase: TEST }'),
        ("unary embed crf", 'top: "scores"', 'top: "scores" propagate_down: [true, false]'),
    ],
)
def test_other_pairs_are_left_alone(order, old, new):
    assert fused(plain(order, old, new)) == plain(order, old, new)


def test_kept_embeddings_and_blocked_gradients():
    net = plain("unary embed crf", 'top: "embed"', 'top: "embed" propagate_down: false')
    assert fused(net, keep=["embed"]) == net
    assert fused(net).layer[-1].propagate_down == [True, False]
