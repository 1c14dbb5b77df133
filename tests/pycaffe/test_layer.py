"""DenseGCRFLayer, through pycaffe."""

import numpy as np
import pytest

import reference
from crf_nets import check_propagation, feed, net_text, run, worst
from reference import problem

SOLVERS = ["", "solver: AUTO", "solver: DIRECT", "solver: CG"]


@pytest.mark.parametrize("options", SOLVERS)
def test_one_net_agrees_with_a_dense_solve_at_every_shape(make_net, options):
    net = make_net(net_text(options))
    for shape in [
        (3, 5, 3, 7, 5),
        (3, 70, 2, 3, 3),
        (3, 53, 3, 19, 21),
        (1, 1, 1, 1, 1),
        (2, 9, 1, 1, 13),
    ]:
        inputs = problem(shape, 1e3)
        assert worst(run(net, *inputs), reference.dense(*inputs)) < 1e-4


@pytest.mark.parametrize("solver", SOLVERS[2:])
def test_lambda_and_reference_pixels(make_net, solver):
    unary, embeddings, grad_x = problem((2, 6, 2, 5, 9))
    net = make_net(net_text(f"{solver} lambda: 2.5 reference_pixels: 5"))
    x, grad_unary, grad_scaled = reference.dense(unary, embeddings / 3, grad_x, 2.5)
    assert worst(run(net, unary, embeddings, grad_x), (x, grad_unary, grad_scaled / 3)) < 1e-5


@pytest.mark.parametrize("options", SOLVERS[2:])
def test_in_place(make_net, options):
    net = make_net(net_text(options, wiring='bottom: "unary" bottom: "pairwise" top: "unary"'))
    inputs = problem((2, 60, 2, 9, 9), 1e4)
    assert worst(run(net, *inputs, top="unary"), reference.dense(*inputs)) < 1e-4


@pytest.mark.parametrize("wanted", [(True, False), (False, True), (False, False)])
def test_propagate_down(make_net, wanted):
    unary, embeddings, _ = problem((1, 4, 2, 3, 3))
    expected = reference.dense(unary, embeddings, np.ones_like(unary))[1:]
    check_propagation(make_net, "DenseGCRF", "", unary, embeddings, wanted, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"options": "lamda: 1"}, 'no field named "lamda".*lambda, solver'),
        ({"options": "solver: LU"}, r"LU.*AUTO \| DIRECT \| CG"),
        ({"options": "lambda: one"}, "Expected double"),
        ({"options": "lambda: 0"}, "lambda must be positive"),
        ({"options": "lambda: -1"}, "lambda must be positive"),
        ({"options": "lambda: nan"}, "lambda must be positive"),
        ({"options": "max_steps: 0"}, "max_steps must be at least 1"),
        ({"shapes": ([1, 2, 3, 3], [1, 5, 3, 3])}, "1 x 5 x 3 x 3.*multiple of L"),
        ({"shapes": ([1, 2, 3, 3], [1, 4, 3, 4])}, "1 x 4 x 3 x 4.*same stride"),
        ({"shapes": ([1, 2, 3, 3], [2, 4, 3, 3])}, "2 x 4 x 3 x 3"),
        ({"shapes": ([1, 8, 3, 3], [1, 2, 3, 3])}, "unary .* then embeddings"),
        ({"shapes": ([1, 2, 1, 3, 3], [1, 4, 3, 3])}, "1 x 2 x 1 x 3 x 3"),
        ({"shapes": ([1, 2, 0, 3], [1, 4, 0, 3])}, "at least 1"),
        ({"wiring": 'bottom: "unary" top: "scores"'}, "two bottoms"),
        ({"wiring": 'bottom: "unary" bottom: "pairwise"'}, "one top"),
    ],
)
def test_a_bad_net_is_an_exception(make_net, changes, message):
    with pytest.raises(ValueError, match=f"^DenseGCRF layer 'crf': .*{message}"):
        make_net(net_text(**changes))


@pytest.mark.parametrize("options", SOLVERS[2:])
@pytest.mark.parametrize(
    ("which", "name"), [(0, "unary scores"), (1, "embeddings"), (2, "gradients")]
)
def test_the_net_survives_a_non_finite_input(make_net, options, which, name):
    net = make_net(net_text(options))
    inputs = problem((2, 4, 2, 3, 3))
    spoilt = [array.copy() for array in inputs]
    spoilt[which][1, 0, 0, 0] = np.nan
    with pytest.raises(ValueError, match=f"'crf': the {name} of image 1 hold NaN.*learning rate"):
        run(net, *spoilt)
    assert worst(run(net, *inputs), reference.dense(*inputs)) < 1e-5


def test_cg_that_does_not_converge(make_net):
    with pytest.raises(RuntimeError, match=r"'crf': conjugate gradients did not.*max_steps"):
        run(make_net(net_text("solver: CG max_steps: 3")), *problem((1, 30, 2, 9, 9), 1e4))


def test_backward_needs_a_forward_pass_of_the_same_shape(make_net):
    net = make_net(net_text())
    with pytest.raises(ValueError, match="forward pass first"):
        net.backward()
    run(net, *problem((1, 4, 2, 9, 9)))
    feed(net, *problem((1, 4, 2, 3, 3))[:2])
    with pytest.raises(ValueError, match="reshaped after the forward pass"):
        net.backward()
    net.reshape()
    with pytest.raises(ValueError, match="forward pass first"):
        net.backward()
