"""DeepLab-v2 in PyTorch, from its description alone. It shares nothing with the package."""

import torch
from torch.nn import functional

BLOCKS = {
    "2": ["a", "b", "c"],
    "3": ["a", *(f"b{n}" for n in range(1, 4))],
    "4": ["a", *(f"b{n}" for n in range(1, 23))],
    "5": ["a", "b", "c"],
}


class DeepLab:
    """Draws each layer's weights when it first needs them, and keeps them by Caffe's names."""

    def __init__(self):
        self.layers = {}
        self._random = torch.Generator().manual_seed(0)

    def __call__(self, image):
        height, width = image.shape[2:]
        scores = []
        for scale in (1, 0.75, 0.5):
            size = (int((height - 1) * scale) + 1, int((width - 1) * scale) + 1)
            features = self._backbone(self._resize(image, size))
            own = sum(self._head(features, index) for index in range(4))
            scores.append(self._resize(own, scores[0].shape[2:]) if scores else own)
        return torch.stack(scores).amax(0)

    def _backbone(self, x):
        x = self._unit(x, "conv1", "_conv1", 64, 7, stride=2, gain=0.02).relu()
        x = functional.max_pool2d(x, 3, 2, 1, ceil_mode=True)
        for stage, width, dilation in zip("2345", (64, 128, 256, 512), (1, 1, 2, 4)):
            for block in BLOCKS[stage]:
                stride, at = (2 if stage + block == "3a" else 1), f"{stage}{block}_branch"
                y = self._unit(x, f"res{at}2a", f"{at}2a", width, 1, stride).relu()
                y = self._unit(y, f"res{at}2b", f"{at}2b", width, 3, 1, dilation).relu()
                y = self._unit(y, f"res{at}2c", f"{at}2c", 4 * width, 1, gain=0.3)
                if block == "a":
                    x = self._unit(x, f"res{at}1", f"{at}1", 4 * width, 1, stride)
                x = (x + y).relu()
        return x

    def _unit(self, x, name, tag, width, kernel, stride=1, dilation=1, gain=1.0):
        if name not in self.layers:
            self.layers[name] = [self._kernel(width, x.shape[1], kernel)]
            count = torch.tensor([7.0])
            self.layers[f"bn{tag}"] = [
                count * self._normal(width),
                count * self._near_one(width),
                count,
            ]
            self.layers[f"scale{tag}"] = [gain * self._near_one(width), self._normal(width)]
        x = functional.conv2d(
            x, self.layers[name][0], None, stride, kernel // 2 * dilation, dilation
        )
        mean, variance, count = self.layers[f"bn{tag}"]
        return functional.batch_norm(x, mean / count, variance / count, *self.layers[f"scale{tag}"])

    def _head(self, x, index):
        name, rate = f"fc1_voc12_c{index}", 6 * (index + 1)
        if name not in self.layers:
            self.layers[name] = [self._kernel(21, x.shape[1], 3), self._normal(21)]
        return functional.conv2d(x, *self.layers[name], 1, rate, rate)

    def _kernel(self, outputs, inputs, size):
        return self._normal(outputs, inputs, size, size) * 10 / (size * inputs**0.5)

    def _normal(self, *shape):
        return 0.1 * torch.randn(shape, generator=self._random)

    def _near_one(self, count):
        return 0.5 + torch.rand(count, generator=self._random)

    @staticmethod
    def _resize(x, size):
        return functional.interpolate(x, size, mode="bilinear", align_corners=True)
