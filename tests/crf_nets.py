"""Nets that hold one G-CRF layer, for the tests in Caffe's Python."""

import numpy as np

from reference import error


def net_text(
    options="", shapes=([1, 1, 1, 1], [1, 1, 1, 1]), wiring=None, force=True, kind="DenseGCRF"
):
    wiring = wiring or 'bottom: "unary" bottom: "pairwise" top: "scores"'
    inputs = "".join(
        f'layer {{ name: "{name}" type: "Input" top: "{name}" '
        f"input_param {{ shape {{ dim: {shape} }} }} }}\n"
        for name, shape in zip(("unary", "pairwise"), shapes)
    )
    return (
        f"force_backward: {str(force).lower()}\n{inputs}"
        f'layer {{ name: "crf" type: "{kind}" {wiring} '
        f'python_param {{ param_str: "{options}" }} }}'
    )


def feed(net, unary, pairwise):
    for name, array in (("unary", unary), ("pairwise", pairwise)):
        net.blobs[name].reshape(*array.shape)
        net.blobs[name].data[...] = array


def run(net, unary, pairwise, grad_x, top="scores"):
    feed(net, unary, pairwise)
    x = net.forward()[top].copy()
    net.blobs[top].diff[...] = grad_x
    net.backward()
    return x, net.blobs["unary"].diff, net.blobs["pairwise"].diff


def worst(results, expected):
    return max(map(error, results, expected))


def check_propagation(make_net, kind, options, unary, pairwise, wanted, expected):
    """A Bias layer on each bottom gives it something to learn, and a sum gives it a loss."""
    flags = "".join(f" propagate_down: {str(flag).lower()}" for flag in wanted)
    wiring = f'bottom: "b" bottom: "a" top: "scores" loss_weight: 1 {flags}'
    text = net_text(options, [list(unary.shape), list(pairwise.shape)], wiring, False, kind)
    learners = "".join(
        f'layer {{ name: "{top}" type: "Bias" bottom: "{bottom}" top: "{top}" }}\n'
        for bottom, top in (("unary", "b"), ("pairwise", "a"))
    )
    net = make_net(text.replace('layer { name: "crf"', learners + 'layer { name: "crf"'))
    feed(net, unary, pairwise)
    net.forward()
    net.blobs["b"].diff[...] = net.blobs["a"].diff[...] = 7
    net.backward()
    for name, flag, gradient in zip("ba", wanted, expected):
        assert error(net.blobs[name].diff, gradient if flag else np.full_like(gradient, 7)) < 1e-5
