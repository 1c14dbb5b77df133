"""The rewritten net against the plain one, both in real Caffe."""

import os
import subprocess
import sys

import numpy as np
import pytest
from google.protobuf import text_format

from densegcrf.nets.accelerate import accelerated
from densegcrf.runtime.pycaffe import quiet_caffe

caffe = quiet_caffe()
L = caffe.layers
FIXED = {"lr_mult": 0, "decay_mult": 0}
TOLERANCE = 1e-4


def convolution(bottom, width, kernel=3, stride=1, dilation=1, pad=None, **options):
    return L.Convolution(
        bottom,
        num_output=width,
        kernel_size=kernel,
        stride=stride,
        dilation=dilation,
        pad=kernel // 2 * dilation if pad is None else pad,
        **options,
    )


def resnet(net, data, name, shared_as=None, frozen=False):
    """A stem, a basic block, bottlenecks with either stride, and two heads, summed."""
    count = 0

    def add(make, bottom, *arguments, rates=(), **options):
        nonlocal count
        count += 1
        specs = [{"lr_mult": 0 if frozen else rate} for rate in rates]
        for index, spec in enumerate(specs if shared_as else ()):
            spec["name"] = f"{shared_as}{count}_{index}"
        if specs:
            options["param"] = specs
        net[f"{name}{count}"] = make(bottom, *arguments, **options)
        return net[f"{name}{count}"]

    def unit(bottom, *geometry, relu=True):
        top = add(convolution, bottom, *geometry, bias_term=False, rates=[1])
        top = add(L.BatchNorm, top, in_place=True, use_global_stats=True, rates=[0, 0, 0])
        top = add(L.Scale, top, in_place=True, bias_term=True, rates=[0, 0])
        return add(L.ReLU, top, in_place=True) if relu else top

    def join(shortcut, branch):
        return add(L.ReLU, add(L.Eltwise, shortcut, branch), in_place=True)

    top = add(L.Pooling, unit(data, 8, 7, 2), kernel_size=3, stride=2, pad=1)
    top = join(top, unit(unit(top, 8), 8, relu=False))
    for first, second, dilation in ((2, 1, 2), (1, 2, 1)):
        shortcut = unit(top, 20, 1, 2, relu=False)
        branch = unit(unit(top, 6, 1, first), 6, 3, second, dilation)
        top = join(shortcut, unit(branch, 20, 1, relu=False))
    heads = [add(convolution, top, 5, 3, 1, rate, rates=[10, 20]) for rate in (1, 2, 24)]
    net[name] = L.Eltwise(*heads)
    return net[name]


def start(shape=(1, 3, 33, 33)):
    net = caffe.NetSpec()
    net.data = L.Input(shape={"dim": list(shape)})
    return net


def randomise(net, seed=0):
    random = np.random.RandomState(seed)
    for blobs in net.params.values():
        for blob in blobs:
            if blob.data.ndim == 4:
                blob.data[...] = random.randn(*blob.shape) / np.sqrt(blob.data[0].size)
            else:
                blob.data[...] = random.uniform(0.5, 1.5, blob.data.shape)
        if len(blobs) == 3:
            blobs[0].data[...] -= 0.5


def assert_close(actual, expected, what):
    assert actual.shape == expected.shape, what
    assert np.linalg.norm(actual - expected) <= TOLERANCE * np.linalg.norm(expected), what


def assert_same_parameters(fast, plain, part):
    assert list(fast.params) == list(plain.params)
    for name in plain.params:
        assert len(fast.params[name]) == len(plain.params[name])
        for ours, theirs in zip(fast.params[name], plain.params[name]):
            assert_close(getattr(ours, part), getattr(theirs, part), name)


class Pair:
    def __init__(self, make_net, spec, keep=()):
        proto = spec.to_proto()
        self.rewritten = accelerated(proto, keep)
        assert proto == spec.to_proto()
        self.plain, self.fast = self.nets = make_net(str(proto)), make_net(str(self.rewritten))
        assert self.fast.outputs == self.plain.outputs
        self.randomise(0)

    def randomise(self, seed):
        for net in self.nets:
            randomise(net, seed)

    def types(self):
        return [layer.type for layer in self.rewritten.layer if layer.type != "HeldWeights"]

    def check(self, shape, blobs=(), gradients=()):
        """Gradients are never cleared, so a second call also checks that they accumulate."""
        for net in self.nets:
            net.blobs["data"].reshape(*shape)
            net.blobs["data"].data[...] = np.random.RandomState(1).randn(*shape)
            net.forward()
        for name in (*self.plain.outputs, *blobs):
            assert_close(self.fast.blobs[name].data, self.plain.blobs[name].data, name)
        for net in self.nets:
            net.backward()
        assert_same_parameters(self.fast, self.plain, "diff")
        for name in gradients:
            assert self.plain.blobs[name].diff.any()
            assert_close(self.fast.blobs[name].diff, self.plain.blobs[name].diff, name)


def add_loss(net, top):
    net.loss = L.Reduction(L.Sigmoid(top), operation=3, loss_weight=1)  # The sum of squares.


@pytest.mark.parametrize(
    ("channels", "width", "kernel", "stride", "dilation", "pad"),
    [
        *((5, 7, 3, 1, dilation, dilation) for dilation in (1, 2, 3, 4, 6, 12, 18, 24)),
        (150, 35, 3, 1, 2, 2),
        (19, 147, 3, 1, 1, 1),
        (150, 147, 1, 1, 1, 0),
        (33, 16, 1, 2, 1, 0),
        (4, 4, 1, 1, 1, 1),
        (35, 18, 3, 2, 1, 1),
        (17, 3, 3, 1, 2, 3),
        (3, 20, 7, 2, 1, 3),
        (2, 2, 2, 3, 1, 1),
    ],
)
def test_one_convolution(make_net, channels, width, kernel, stride, dilation, pad):
    net = start((1, channels, 5, 5))
    net.input = L.Bias(net.data)  # It learns, so the stream's input needs a gradient.
    net.out = convolution(net.input, width, kernel, stride, dilation, pad)
    add_loss(net, net.out)
    pair = Pair(make_net, net)
    assert "Convolution" not in pair.types()
    sizes = [(1, 1, 1), (2, 2, 7), (1, 13, 10), (3, 9, 4)]
    for images, height, across in sizes + [(2, 45, 50)] * (channels * width < 1000):
        pair.check((images, channels, height, across), ["out"], ["input"])


def test_a_resnet_is_one_layer_and_follows_reshapes_and_new_weights(make_net):
    net = start()
    add_loss(net, resnet(net, net.data, "scores"))
    pair = Pair(make_net, net)
    assert pair.types() == ["Input", "FastStream", "Sigmoid", "Reduction"]
    shapes = [(1, 3, 33, 33), (1, 3, 33, 33), (2, 3, 70, 47), (1, 3, 1, 1), (3, 3, 2, 36)]
    for seed, shape in enumerate(shapes):
        pair.randomise(seed)
        pair.check(shape, ["scores"])


def test_shared_and_frozen_streams(make_net):
    net = start()
    net.half = L.Pooling(net.data, pool=1, kernel_size=2, stride=2)
    tops = [resnet(net, net[blob], f"{blob}_", shared_as="w") for blob in ("data", "half")]
    tops.append(resnet(net, net.data, "frozen", frozen=True))
    add_loss(net, L.Concat(*map(L.Flatten, tops)))
    pair = Pair(make_net, net)
    assert pair.types().count("FastStream") == 3
    for shape in [(1, 3, 40, 33), (2, 3, 21, 64)]:
        pair.check(shape, ["data_", "half_", "frozen"])
    assert pair.fast.params["data_1"][0].diff.any()
    assert not pair.fast.blobs["frozen"].diff.any()


def test_kept_blobs_and_unknown_layers(make_net):
    net = start()
    net.a = convolution(net.data, 4, param=[FIXED, {"lr_mult": 1}])
    net.a_relu = L.ReLU(net.a)
    net.b = convolution(net.a_relu, 4)
    net.b_scale = L.Scale(net.b, in_place=True, bias_term=True)  # It learns.
    net.c = convolution(net.b_scale, 4)
    net.c_leak = L.ReLU(net.c, in_place=True, negative_slope=0.1)
    net.d = convolution(net.c_leak, 4, group=2)
    net.e = convolution(net.d, 4, 1)
    net.twice = L.Eltwise(net.e, net.e)
    net.pool = L.Pooling(net.twice, kernel_size=2, stride=2)
    net.pool_relu = L.ReLU(net.pool, in_place=True)
    net.f = convolution(net.pool_relu, 4)
    net.f_norm = L.BatchNorm(net.f, use_global_stats=True, eps=0.5)
    net.g = convolution(net.pool_relu, 4)
    net.difference = L.Eltwise(net.f_norm, net.g, coeff=[1, -1])
    net.unread = convolution(net.a, 2)
    add_loss(net, net.difference)
    keep = ["a_relu", "e", "pool"]
    pair = Pair(make_net, net, keep)
    plain = [name for name in pair.types() if name not in ("FastStream", "Silence")]
    assert plain == ["Input", "Scale", "ReLU", "Convolution", "Eltwise", "Sigmoid", "Reduction"]
    assert "twice" not in pair.fast.blobs
    pair.check((2, 3, 9, 12), keep)


def test_equal_maxima_send_the_gradient_to_the_first(make_net):
    net = start()
    net.input = L.Bias(L.Threshold(net.data), param=[{"lr_mult": 1}])
    net.pool = L.Pooling(convolution(net.input, 2, 1), kernel_size=3, stride=2, pad=1)
    add_loss(net, net.pool)
    Pair(make_net, net).check((1, 3, 8, 9), gradients=["input"])


def test_solvers_agree_and_exchange_snapshots(tmp_path):
    net = caffe.NetSpec()
    net.data = L.Input(shape={"dim": [1, 3, 25, 25]})
    add_loss(net, L.Eltwise(*(resnet(net, net.data, name, shared_as="w") for name in "ab")))

    def solver(name):
        options = caffe.proto.caffe_pb2.SolverParameter(
            net_param=accelerated(net.to_proto()) if name == "fast" else net.to_proto(),
            base_lr=1e-3,
            lr_policy="fixed",
            momentum=0.9,
            weight_decay=0.1,
            iter_size=3,
            clip_gradients=1,
            solver_mode="CPU",
            snapshot_prefix=str(tmp_path / name),
        )
        (tmp_path / "solver.prototxt").write_text(text_format.MessageToString(options))
        made = caffe.get_solver(str(tmp_path / "solver.prototxt"))
        made.net.blobs["data"].data[...] = np.random.RandomState(0).randn(1, 3, 25, 25)
        return made

    solvers = {name: solver(name) for name in ("plain", "fast")}
    for each in solvers.values():
        randomise(each.net)
        each.step(2)
        each.snapshot()
        each.step(1)
    for name, other in (("plain", "fast"), ("fast", "plain")):
        resumed = solver(name)
        resumed.restore(str(tmp_path / f"{other}_iter_2.solverstate"))
        resumed.step(1)
        for part in ("data", "diff"):  # After a step, the diff is the update, with its momentum.
            assert_same_parameters(resumed.net, solvers[name].net, part)


def test_a_seed_fills_the_same_weights(make_net):
    net = start()
    net.a = convolution(net.data, 4, weight_filler={"type": "msra"})
    net.b = convolution(L.Scale(net.a, param=[FIXED]), 4, bias_filler={"type": "gaussian"})
    nets = []
    for proto in (accelerated(net.to_proto()), net.to_proto()):
        caffe.set_random_seed(3)
        nets.append(make_net(str(proto)))
    assert nets[0].params["a"][0].data.any()
    assert_same_parameters(*nets, "data")


def test_nan_reaches_the_output(make_net):
    net = start()
    net.out = L.ReLU(convolution(net.data, 4))
    fast = Pair(make_net, net).fast
    fast.blobs["data"].data[0, 0, 5, 5] = np.nan
    assert np.isnan(fast.forward()["out"][0, :, 5, 5]).all()


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 4, 9, 9), "input of 4 channels"),
        ((1, 3, 9, 2), "Use a larger image"),
        ((3, 9, 9), "four axes"),
    ],
)
def test_a_wrong_shape_is_an_exception(make_net, shape, message):
    net = start()
    net.out = convolution(net.data, 4, pad=0)
    pair = Pair(make_net, net)
    pair.fast.blobs["data"].reshape(*shape)
    with pytest.raises(ValueError, match=f"FastStream layer 'out/stream'.*{message}"):
        pair.fast.forward()
    pair.check((1, 3, 9, 9))


def test_prediction_keeps_no_activations(make_net):
    def resident():
        with open("/proc/self/statm") as pages:  # noqa: PTH123
            return int(pages.read().split()[1]) * os.sysconf("SC_PAGESIZE")

    net = start((1, 1, 256, 256))
    top = net.data
    for _ in range(40):
        top = L.ReLU(convolution(top, 16, 1))
    net.out = top
    fast = make_net(str(accelerated(net.to_proto())))
    before = resident()
    fast.forward()
    assert resident() - before < 10 * fast.blobs["out"].data.nbytes


@pytest.mark.parametrize(("simd", "threads"), [("baseline", 1), ("avx2", 3)])
def test_other_kernels_and_thread_counts(simd, threads):
    command = [sys.executable, "-m", "pytest", __file__, "-qx", "-k", "one_conv or one_layer"]
    variables = {**os.environ, "DENSEGCRF_SIMD": simd, "OMP_NUM_THREADS": str(threads)}
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout
