"""timm's ResNets at stride 8 in PyTorch, from their weights alone. It shares nothing with the
package. timm itself needs torchvision, which doesn't load beside every build of PyTorch."""

import itertools

from torch.nn import functional


def features(weights, image):
    """What `timm.create_model(name, output_stride=8).forward_features` gives."""

    def unit(x, convolution, norm, stride=1, dilation=1):
        kernel = weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2 * dilation, dilation)
        names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{name}"] for name in names))

    x = functional.max_pool2d(unit(image, "conv1", "bn1", 2).relu(), 3, 2, 1)
    previous = 1  # A stage's first 3 x 3 convolution keeps the dilation of the stage before.
    for stage, dilation in enumerate((1, 1, 2, 4), 1):
        for index in itertools.count():
            at, stride = f"layer{stage}.{index}", 2 if (stage, index) == (2, 0) else 1
            if f"{at}.conv1.weight" not in weights:
                break
            windows = [(stride, previous), (1, dilation)]
            if f"{at}.conv3.weight" in weights:
                windows = [(1, 1), (stride, previous), (1, 1)]
            y = x
            for number, window in enumerate(windows, 1):
                y = unit(y.relu(), f"{at}.conv{number}", f"{at}.bn{number}", *window)
            if f"{at}.downsample.0.weight" in weights:
                x = unit(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
            x, previous = (x + y).relu(), dilation
    return x
