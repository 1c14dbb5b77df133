"""The BilinearResize layer, against interpolation matrices."""

import numpy as np
import pytest

from reference import error


def resizing(make_net, shape, size=None, options=""):
    tops = 'top: "x"' + ' top: "like"' * bool(size)
    shapes = (
        f"shape {{ dim: {list(shape)} }}"
        + f" shape {{ dim: {[1, 1, *(size or ())]} }}" * bool(size)
    )
    return make_net(
        f'layer {{ name: "in" type: "Input" {tops} input_param {{ {shapes} }} }}'
        "force_backward: true "
        f'layer {{ name: "resize" type: "BilinearResize" {tops.replace("top", "bottom")} top: "y" '
        f'python_param {{ param_str: "{options}" }} }}'
    )


def matrix(before, after, step=None, offset=0):
    points = offset + step * np.arange(after) if step else np.linspace(0, before - 1, after)
    return np.transpose([np.interp(points, range(before), row) for row in np.eye(before)])


@pytest.mark.parametrize("placed", [False, True])
def test_values_and_gradients_at_any_size(make_net, placed):
    random = np.random.default_rng(0)
    for height, width, *size in [
        (1, 1, 4, 5),
        (5, 4, 1, 1),
        *random.integers(1, 24, (40, 4)).tolist(),
    ]:
        steps, offsets = random.choice([0.125, 0.3, 1, 4], 2), random.integers(-12, 12, 2) / 4
        options = f"step: {steps.tolist()} offset: {offsets.tolist()}" * placed
        net = resizing(make_net, (2, 3, height, width), size, options)
        rows, columns = map(matrix, (height, width), size, steps * placed, offsets)
        x, dy = random.standard_normal((2, 3, height, width)), random.standard_normal((2, 3, *size))
        net.blobs["x"].data[...], net.blobs["like"].diff[...] = x, 1
        assert error(net.forward()["y"], rows @ x @ columns.T) < 1e-6
        gradients = net.backward(y=dy)
        assert error(gradients["x"], rows.T @ dy @ columns) < 1e-6
        assert not gradients["like"].any()


@pytest.mark.parametrize(("scale", "size"), [(0.75, (241, 76)), (0.5, (161, 51)), (0.29, (93, 30))])
def test_a_scale_gives_deeplabs_sizes(make_net, scale, size):
    net = resizing(make_net, (1, 1, 321, 101), options=f"scale: {scale}")
    assert net.forward()["y"].shape[2:] == size


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (None, "", "one bottom and a scale"),
        ((2, 2), "scale: 2", "one bottom and a scale"),
        (None, "scale: -1", "positive"),
        ((2, 2), "step: 2", "step and an offset"),
        ((2, 2), "step: 0 offset: 1", "positive step"),
        (None, "scale: 1e6", "limit"),
    ],
)
def test_refusals(make_net, size, options, message):
    with pytest.raises(ValueError, match=message):
        resizing(make_net, (1, 1, 9, 9), size, options)
