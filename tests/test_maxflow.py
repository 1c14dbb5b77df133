"""Minimum cuts against SciPy's maximum flow, and against enumeration."""

import itertools

import numpy as np
import pytest
from scipy.sparse import csgraph, csr_matrix

from densegcrf.core.maxflow import RESOLUTION, min_cut


def cost(labels, unary, tails, heads, forward, backward):
    first, second = labels[..., tails], labels[..., heads]
    return labels @ unary + (first & ~second) @ forward + (~first & second) @ backward


def oracle(unary, tails, heads, forward, backward):
    """The least cost, and the nodes that the source reaches once the flow is maximal."""
    count = len(unary)
    nodes, source, sink = np.arange(count), np.full(count, count), np.full(count, count + 1)
    values = np.r_[forward, backward, (-unary).clip(0), unary.clip(0)].astype(np.int32)
    ends = np.r_[tails, heads, source, nodes], np.r_[heads, tails, nodes, sink]
    graph = csr_matrix((values, ends), (count + 2, count + 2))
    result = csgraph.maximum_flow(graph, count, count + 1)
    reached = csgraph.breadth_first_order(graph - result.flow > 0, count)[0]
    return result.flow_value + unary.clip(None, 0).sum(), np.isin(nodes, reached)


def random_edges(random):
    """With loops and parallel edges."""
    count = random.integers(1, 60)
    return count, *random.integers(count, size=(2, random.integers(4 * count)))


def grid_with_hubs(random):
    """Deep trees, and nodes with many edges, as in dual decomposition."""
    nodes = np.arange(30 * random.integers(1, 30)).reshape(-1, 30)
    tails = np.concatenate([nodes[:-1], nodes[:, :-1], nodes[:, ::7]], axis=None)
    hubs = nodes.size + random.integers(3, size=nodes[:, ::7].shape)
    return nodes.size + 3, tails, np.concatenate([nodes[1:], nodes[:, 1:], hubs], axis=None)


@pytest.mark.parametrize(("shape", "cases"), [(random_edges, 250), (grid_with_hubs, 40)])
def test_agrees_with_scipy_cold_and_warm(shape, cases):
    random = np.random.default_rng(0)
    for _ in range(cases):
        count, tails, heads = shape(random)
        unary = random.integers(-40, 41, count) * (random.random(count) < random.random())
        capacities = random.integers(random.integers(1, 30), size=(2, len(tails)))
        flow = np.zeros(len(tails), np.int64)
        for _ in range(4):
            graph = unary, tails, heads, *capacities
            least, expected = oracle(*graph)
            assert np.array_equal(min_cut(*graph), expected)
            assert np.array_equal(min_cut(*graph, flow=flow), expected)
            assert cost(expected, *graph) == least
            # The flow that comes back is feasible, and proves the same cost.
            sent = flow * RESOLUTION
            assert ((-capacities[1] <= sent) & (sent <= capacities[0])).all()
            left = unary + np.bincount(tails, sent, count) - np.bincount(heads, sent, count)
            assert left.clip(None, 0).sum() == least
            unary = unary + random.integers(-5, 6, count)
            capacities = (capacities + random.integers(-6, 3, capacities.shape)).clip(0)


def test_real_costs_from_any_flow():
    random = np.random.default_rng(1)
    every = np.array(list(itertools.product([False, True], repeat=8)))
    for _ in range(300):
        graph = random.normal(size=8), *random.integers(8, size=(2, 16)), *random.random((2, 16))
        labels = min_cut(*graph, flow=random.integers(-(2**63), 2**63, 16))
        assert cost(labels, *graph) == pytest.approx(cost(every, *graph).min(), abs=1e-8)


def test_a_maximum_flow_is_left_as_it_is():
    """Any way round the square is a maximum flow, so a cold start can't give both."""
    for path in ([1, 1, 0, 0], [0, 0, 1, 1]):
        flow = np.array(path) * int(1 / RESOLUTION)
        min_cut([-1, 0, 0, 2], [0, 1, 0, 2], [1, 3, 2, 3], [5] * 4, flow=flow)
        assert (flow * RESOLUTION).tolist() == path


def test_no_nodes():
    assert min_cut([], [], [], []).shape == (0,)


@pytest.mark.parametrize(
    "change",
    [
        {"heads": [2]},
        {"tails": [-1]},
        {"forward": [-1]},
        {"backward": [np.nan]},
        {"unary": [np.inf, 0]},
        {"forward": [1e9]},
        {"forward": [1, 1]},
        {"flow": np.zeros(1)},
        {"flow": np.zeros(2, np.int64)},
    ],
)
def test_bad_graphs_are_refused(change):
    with pytest.raises(ValueError, match=r"edge|flow"):
        min_cut(**{"unary": [-1, 1], "tails": [0], "heads": [1], "forward": [1], **change})
