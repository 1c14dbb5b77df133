"""SparseGCRFLayer, through pycaffe."""

import numpy as np
import pytest

import crf_nets
from crf_nets import run, worst
from sparse_reference import KINDS, VARIANTS, confident_problem, dense, problem, with_confidence

both_models = pytest.mark.parametrize("potts", [False, True])


def net_text(neighbors=4, potts=False, options="", shapes=None, wiring=None):
    shapes = shapes or [list(array.shape) for array in problem((1, 2, 1, 1), neighbors, potts)]
    options = f"neighbors: {neighbors} potts: {str(potts).lower()} {options}"
    return crf_nets.net_text(options, shapes, wiring, kind="SparseGCRF")


@pytest.mark.parametrize(("neighbors", "potts"), VARIANTS)
def test_one_net_agrees_with_a_dense_solve_at_every_shape(make_net, neighbors, potts):
    net = make_net(net_text(neighbors, potts, "lambda: 2.5"))
    for shape, kind in zip(
        [(3, 3, 7, 5), (1, 2, 1, 1), (1, 5, 9, 11), (2, 2, 1, 13), (1, 4, 3, 3)], KINDS
    ):
        for scale in (1, 1e4):
            inputs = problem(shape, neighbors, potts, scale, kind)
            assert worst(run(net, *inputs), dense(*inputs, 2.5, neighbors, potts)) < 1e-4


def test_the_options_may_be_left_out(make_net):
    inputs = problem((1, 2, 3, 3))
    net = make_net(crf_nets.net_text("", [list(a.shape) for a in inputs], kind="SparseGCRF"))
    assert worst(run(net, *inputs), dense(*inputs)) < 1e-5


@both_models
def test_in_place(make_net, potts):
    net = make_net(net_text(4, potts, wiring='bottom: "unary" bottom: "pairwise" top: "unary"'))
    inputs = problem((2, 3, 9, 9), 4, potts)
    assert worst(run(net, *inputs, top="unary"), dense(*inputs, potts=potts)) < 1e-5


@both_models
@pytest.mark.parametrize("wanted", [(True, False), (False, True)])
def test_propagate_down(make_net, potts, wanted):
    unary, weights, _ = problem((1, 2, 3, 3), 4, potts)
    expected = dense(unary, weights, np.ones_like(unary), potts=potts)[1:]
    options = f"potts: {str(potts).lower()}"
    crf_nets.check_propagation(make_net, "SparseGCRF", options, unary, weights, wanted, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"options": "solver: CG"}, 'no field named "solver".*lambda, neighbors, potts'),
        ({"options": "lambda: 0"}, "lambda must be positive"),
        ({"neighbors": 6}, "4, 8 or 12"),
        ({"shapes": ([1, 2, 3, 3], [1, 2, 3, 3])}, "must have 8 channels"),
        ({"shapes": ([1, 2, 3, 3], [1, 8, 3, 4])}, "1 x 8 x 3 x 4.*same stride"),
        ({"shapes": ([1, 1, 3, 3], [1, 2, 3, 3]), "potts": True}, "general variant"),
        ({"wiring": 'bottom: "unary" top: "scores"'}, "two bottoms .unary, then weights"),
    ],
)
def test_a_bad_net_is_an_exception(make_net, changes, message):
    with pytest.raises(ValueError, match=f"^SparseGCRF layer 'crf': .*{message}"):
        make_net(net_text(**changes))


def confident_net(make_net, arrays, top="scores", options="potts: true lambda: 0.5"):
    names = ("unary", "weights", "confidence")
    shapes = "".join(f"shape {{ dim: {list(array.shape)} }}" for array in arrays[:3])
    tops, bottoms = ("".join(f'{key}: "{name}" ' for name in names) for key in ("top", "bottom"))
    net = make_net(
        f"""force_backward: true
        layer {{ name: "in" type: "Input" {tops} input_param {{ {shapes} }} }}
        layer {{ name: "crf" type: "SparseGCRF" {bottoms} top: "{top}"
                 python_param {{ param_str: "{options}" }} }}"""
    )
    for name, array in zip(names, arrays):
        net.blobs[name].data[...] = array
    return net, names


@pytest.mark.parametrize("top", ["scores", "unary"])
def test_a_third_bottom_is_the_confidence(make_net, top):
    arrays = confident_problem((2, 3, 9, 14), scale=1e4)
    net, names = confident_net(make_net, arrays, top)
    x = net.forward()[top].copy()
    net.blobs[top].diff[...] = arrays[3]
    net.backward()
    found = [x, *(net.blobs[name].diff for name in names)]
    assert worst(found, with_confidence(*arrays, 0.5)) < 1e-5


def test_a_bad_confidence_is_an_exception(make_net):
    unary, weights, confidence, _ = confident_problem((2, 3, 4, 5))
    with pytest.raises(ValueError, match=r"'crf': .*confidence n x 1 x H x W.*2 x 3 x 4 x 5"):
        confident_net(make_net, (unary, weights, unary))
    with pytest.raises(ValueError, match=r"'crf': .*Set potts"):
        confident_net(make_net, (unary, weights, confidence), options="")
    with pytest.raises(ValueError, match="'crf': the confidences of image 0"):
        confident_net(make_net, (unary, weights, -confidence))[0].forward()


@both_models
def test_the_net_survives_failures(make_net, potts):
    net = make_net(net_text(4, potts, "max_steps: 12"))
    unary, weights, grad_x = inputs = problem((2, 3, 9, 9), 4, potts, 0.01)
    with pytest.raises(ValueError, match=r"'crf': the weights of image 0 hold NaN.*learning rate"):
        run(net, unary, weights * np.nan, grad_x)
    with pytest.raises(RuntimeError, match=r"'crf': conjugate gradients did not.*max_steps"):
        run(net, unary, weights * 1e4, grad_x)
    with pytest.raises(ValueError, match="forward pass first"):
        net.backward()
    assert worst(run(net, *inputs), dense(*inputs, potts=potts)) < 1e-5
