#include "densegcrf/maxflow/network.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace densegcrf::maxflow {
namespace {

constexpr double kScale = 0x1p32;
constexpr double kMaxLoad = 0x1p29;
constexpr int64_t kMaxCount = (int64_t{1} << 30) - 1;

Amount Rounded(double cost) {
  return static_cast<Amount>(cost * kScale + std::copysign(0.5, cost));
}

void Require(bool condition) {
  if (!condition) throw std::invalid_argument("not a valid graph");
}

// No excess or residual can outgrow the load of its node, so none overflows.
void Check(const densegcrf_graph& graph) {
  Require(0 <= graph.nodes && graph.nodes <= kMaxCount);
  Require(0 <= graph.edges && graph.edges <= kMaxCount);
  std::vector<double> load(graph.nodes);
  for (int64_t e = 0; e < graph.edges; ++e) {
    Require(graph.forward[e] >= 0 && graph.backward[e] >= 0);
    for (const int32_t end : {graph.tails[e], graph.heads[e]}) {
      Require(0 <= end && end < graph.nodes);
      load[end] += graph.forward[e] + graph.backward[e];
    }
  }
  for (int64_t p = 0; p < graph.nodes; ++p) {
    Require(load[p] + std::abs(graph.unary[p]) < kMaxLoad);
  }
}

}  // namespace

Network::Network(const densegcrf_graph& graph, const Amount* flow) {
  Check(graph);
  excess.resize(graph.nodes);
  for (int64_t p = 0; p < graph.nodes; ++p) {
    excess[p] = -Rounded(graph.unary[p]);
  }
  first.resize(graph.nodes + 1);
  for (int64_t e = 0; e < graph.edges; ++e) {
    ++first[graph.tails[e] + 1];
    ++first[graph.heads[e] + 1];
  }
  std::partial_sum(first.begin(), first.end(), first.begin());

  arcs.reset(new Arc[2 * graph.edges]);
  forward_arcs_.resize(graph.edges);
  std::vector<int32_t> next = first;
  for (int64_t e = 0; e < graph.edges; ++e) {
    const int32_t tail = graph.tails[e], head = graph.heads[e];
    const Amount forward = Rounded(graph.forward[e]);
    const Amount backward = Rounded(graph.backward[e]);
    const Amount sent = std::clamp(flow[e], -backward, forward);
    const int32_t out = next[tail]++, back = next[head]++;
    arcs[out] = {forward - sent, head, back};
    arcs[back] = {backward + sent, tail, out};
    excess[tail] -= sent;
    excess[head] += sent;
    forward_arcs_[e] = out;
  }
}

void Network::ReadFlow(const densegcrf_graph& graph, Amount* flow) const {
  for (int64_t e = 0; e < graph.edges; ++e) {
    flow[e] = Rounded(graph.forward[e]) - arcs[forward_arcs_[e]].residual;
  }
}

}  // namespace densegcrf::maxflow
