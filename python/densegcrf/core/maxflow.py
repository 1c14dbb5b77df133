"""Minimum cuts. This mirrors `maxflow/c_api.h`."""

from __future__ import annotations

import ctypes
from ctypes import c_int64, c_void_p
from typing import TYPE_CHECKING, Any

import numpy as np

from densegcrf.core import library

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

RESOLUTION = 2.0**-32  # Costs are rounded to multiples of this, and flows counted in it.
_OUT_OF_MEMORY = 3


class _Graph(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("nodes", "edges")),
        *((name, c_void_p) for name in ("tails", "heads", "unary", "forward", "backward")),
    )


def min_cut(
    unary: ArrayLike,
    tails: ArrayLike,
    heads: ArrayLike,
    forward: ArrayLike,
    backward: ArrayLike | None = None,
    flow: NDArray[np.int64] | None = None,
) -> NDArray[np.bool_]:
    """The labels of least cost; of several, those with the fewest True.

    Args:
        unary: For each node, the cost of True. It may be negative.
        tails, heads: For each edge, its two nodes.
        forward: For each edge, the cost of a True tail with a False head.
        backward: The cost of the opposite labels, if it isn't the same.
        flow: For each edge, a flow to start from, which is replaced by a maximum flow. Any values
            give the same labels, but those of a similar problem give them sooner.

    >>> min_cut([-3, 1, 5], tails=[0, 1], heads=[1, 2], forward=[4, 1]).tolist()
    [True, True, False]
    """
    ends = [np.ascontiguousarray(nodes, np.int32) for nodes in (tails, heads)]
    backward = forward if backward is None else backward
    costs = [np.ascontiguousarray(values, np.float64) for values in (unary, forward, backward)]
    if flow is None:
        flow = np.zeros(ends[0].size, np.int64)
    if flow.dtype != np.int64 or not flow.flags.carray:
        raise ValueError("flow must be a contiguous, writable array of int64.")
    edges = flow.shape
    arrays: list[NDArray[Any]] = [*ends, *costs]
    if [array.shape for array in arrays] != [edges, edges, (costs[0].size,), edges, edges]:
        raise ValueError("unary needs one value for each node, and the rest one for each edge.")
    labels = np.empty(costs[0].size, bool)
    graph = _Graph(labels.size, flow.size, *(array.ctypes.data for array in arrays))
    code = library.load().densegcrf_min_cut(
        ctypes.byref(graph), c_void_p(flow.ctypes.data), c_void_p(labels.ctypes.data)
    )
    if code == _OUT_OF_MEMORY:
        raise MemoryError("the graph doesn't fit in memory. Use a smaller image.")
    if code:
        raise ValueError(
            "each edge must join two of the nodes and have costs of 0 or more, and the magnitudes "
            "of the costs at each node must sum to less than 2^29."
        )
    return labels
