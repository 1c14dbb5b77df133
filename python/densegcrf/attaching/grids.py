"""Where a blob's cells lie in the image, worked out from the layers that lead to it.

That holds at every size of image, needs no weights, and works for layers that can't be run here.
"""

from __future__ import annotations

from typing import Iterable, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from densegcrf.attaching import text
from densegcrf.attaching.text import Field

_SCATTERING = ("InnerProduct", "Flatten", "Reshape", "Reduction", "SPP")
KNOWN = {
    *_SCATTERING,
    *("Convolution", "Deconvolution", "Pooling", "Crop", "BilinearResize", "Interp", "Upsample"),
    *("AbsVal", "BatchNorm", "Bias", "BNLL", "Clip", "Concat", "Dropout", "Eltwise", "ELU", "Exp"),
    *("Log", "LRN", "MVN", "Power", "PReLU", "ReLU", "Scale", "Sigmoid", "Slice", "Softmax"),
    *("Split", "Swish", "TanH", "Threshold", "Tile", "DenseGCRF", "FactoredGCRF", "SparseGCRF"),
}


class Placement(NamedTuple):
    """Cell i is centred on pixel offset + i * step. Each has the rows' value, then the columns'."""

    step: NDArray[np.float64]
    offset: NDArray[np.float64]

    def then(self, step: ArrayLike, offset: ArrayLike) -> Placement:
        """The grid that has this step and offset in the cells of this one."""
        return Placement(self.step * np.asarray(step), self.offset + self.step * np.asarray(offset))


PIXELS = Placement(np.ones(2), np.zeros(2))


def trace(
    layers: Iterable[Field], image: str, blob: str, lost: Iterable[Field]
) -> Placement | None:
    """None if every path to the blob loses its place, as it does in the layers `lost`.

    A type that isn't `KNOWN` is taken to leave each cell where it is.
    """
    grids: dict[str, Placement | None] = {image: PIXELS}
    lost = set(lost)
    for layer in layers:
        bottoms = [grids.get(name) for name in layer.values("bottom")]
        grid = None if layer in lost else _after(layer, bottoms)
        grids.update(dict.fromkeys(layer.values("top"), grid))
    return grids[blob]


def _after(layer: Field, bottoms: list[Placement | None]) -> Placement | None:
    kind = layer.get("type")
    if kind in ("Interp", "BilinearResize") and len(bottoms) == 2:
        return bottoms[1]
    grid = bottoms[0] if kind == "Crop" else next(filter(None, bottoms), None)
    options = layer.options()

    def pair(name: str, default: float) -> NDArray[np.float64]:
        stem = name.replace("_size", "")
        apart = options.numbers(f"{stem}_h") + options.numbers(f"{stem}_w")
        if len(apart) == 1:  # The other is left at zero, which only a pad may be.
            apart.insert(len(options.all(f"{stem}_h")), 0)
        return np.resize(np.array(apart or options.numbers(name) or [default], float), 2)

    whole = text.is_true(options.get("global_pooling")) or options.all("height")
    if grid is None or whole or kind in _SCATTERING:
        return None
    if kind in ("Convolution", "Deconvolution", "Pooling"):
        dilation = pair("dilation", 1) * pair("hole", 1)  # Its name in the first DeepLab.
        centre = (pair("kernel_size", 1) - 1) * dilation / 2 - pair("pad", 0)
        stride = pair("stride", 1)
        if kind == "Deconvolution":
            return grid.then(1 / stride, -centre / stride)
        return grid.then(stride, centre)
    if kind == "Crop":
        axis = int(pair("axis", 2)[0]) % 4
        offsets = [0] * axis + np.resize(options.numbers("offset") or [0], 4 - axis).tolist()
        return grid.then(1, offsets[2:])
    if kind == "Interp":  # DeepLab's, which aligns corners.
        return grid.then(pair("shrink_factor", 1) / pair("zoom_factor", 1), -pair("pad_beg", 0))
    if kind == "Upsample":  # SegNet's, which undoes a pooling.
        return grid.then(1 / pair("scale", 2), (1 / pair("scale", 2) - 1) / 2)
    if kind == "BilinearResize":
        scale = text.parse(options.get("param_str"), layer.get("name")).numbers("scale")
        return grid.then(1 / scale[0], 0) if scale else None
    return grid
