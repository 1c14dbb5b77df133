// Maximum flow by incremental breadth-first search, after Goldberg, Hed,
// Kaplan, Tarjan and Werneck (ESA 2011).
//
// Two forests grow level by level along residual arcs, one from the nodes with
// an excess and one towards those with a deficit. Where they touch, flow is
// sent from root to root. A node that this cuts off from its parent is an
// orphan: it finds another, on a deeper level if need be, or leaves the forest.
// When the source's forest can't grow, it is the cut.
//
// Unlike Boykov and Kolmogorov's, these trees hold shortest paths, and an
// orphan resumes its search where it left off. That matters for the nodes that
// stand for a colour, which have thousands of arcs.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "densegcrf/maxflow/network.hpp"

namespace densegcrf::maxflow {
namespace {

// The forests mirror each other. A side is the sign of its roots' excesses.
constexpr int kSource = 1, kSink = -1;
constexpr int32_t kNone = -1;

struct Node {
  int32_t level = 0;  // Times the forest's side; 0 in neither forest.
  int32_t parent = kNone;
  int32_t arc = kNone;  // To the parent.
  int32_t current = 0;  // No earlier arc leads to a possible parent.
};

struct Forest {
  int32_t depth = 1;              // No node is deeper.
  std::vector<int32_t> frontier;  // Holds the nodes that deep, yet unscanned.
  int64_t work = 0;               // Nodes scanned and orphans placed.
};

class Search {
 public:
  explicit Search(Network& network)
      : excess_(network.excess.data()),
        first_(network.first.data()),
        arcs_(network.arcs.get()),
        nodes_(network.excess.size()) {
    for (int32_t p = 0; p < static_cast<int32_t>(nodes_.size()); ++p) {
      if (excess_[p] > 0) Plant<kSource>(p);
      if (excess_[p] < 0) Plant<kSink>(p);
    }
  }

  void Run(uint8_t* labels) {
    while (!source_.frontier.empty()) {
      if (!sink_.frontier.empty() && sink_.work < source_.work) {
        Grow<kSink>();
      } else {
        Grow<kSource>();
      }
    }
    for (const Node& node : nodes_) *labels++ = node.level > 0;
  }

 private:
  template <int kSide>
  Forest& forest() {
    return kSide == kSource ? source_ : sink_;
  }

  // Of an edge's two arcs, the one that flow takes if `arc` leads away from the
  // roots.
  template <int kSide>
  Arc& Outward(Arc& arc) {
    return kSide == kSource ? arc : arcs_[arc.reverse];
  }

  // And the one that it takes if `arc` leads towards them.
  template <int kSide>
  Arc& Inward(Arc& arc) {
    return Outward<-kSide>(arc);
  }

  void Push(Arc& arc, Amount amount) {
    arc.residual -= amount;
    arcs_[arc.reverse].residual += amount;
  }

  // Puts p on the forest's deepest level, as a root unless it is given a
  // parent.
  template <int kSide>
  void Plant(int32_t p, int32_t parent = kNone, int32_t arc = kNone) {
    nodes_[p] = {kSide * forest<kSide>().depth, parent, arc, first_[p]};
    forest<kSide>().frontier.push_back(p);
  }

  // Adds a level.
  template <int kSide>
  void Grow() {
    Forest& own = forest<kSide>();
    const int32_t level = kSide * own.depth++;
    scanned_.swap(own.frontier);
    own.frontier.clear();
    own.work += scanned_.size();
    for (const int32_t p : scanned_) {
      for (int32_t a = first_[p];
           a < first_[p + 1] && nodes_[p].level == level;) {
        Arc& arc = arcs_[a];
        const int32_t other = kSide * nodes_[arc.head].level;
        if (other > 0 || Outward<kSide>(arc).residual == 0) {
          ++a;
        } else if (other == 0) {
          Plant<kSide>(arc.head, p, arc.reverse);
        } else {
          Augment(Outward<kSide>(arc));
        }
      }
    }
  }

  // The most that the path between p and its root can carry, up to `limit`.
  template <int kSide>
  Amount Bottleneck(int32_t p, Amount limit) {
    for (; nodes_[p].parent != kNone; p = nodes_[p].parent) {
      limit = std::min(limit, Inward<kSide>(arcs_[nodes_[p].arc]).residual);
    }
    return std::min(limit, kSide * excess_[p]);
  }

  void Augment(Arc& bridge) {
    const int32_t tail = arcs_[bridge.reverse].head, head = bridge.head;
    const Amount amount =
        Bottleneck<kSink>(head, Bottleneck<kSource>(tail, bridge.residual));
    Push(bridge, amount);
    Carry<kSource>(tail, amount);
    Carry<kSink>(head, amount);
  }

  // Sends flow between p and its root, and mends the forest.
  template <int kSide>
  void Carry(int32_t p, Amount amount) {
    for (int32_t parent; (parent = nodes_[p].parent) != kNone; p = parent) {
      Arc& arc = Inward<kSide>(arcs_[nodes_[p].arc]);
      Push(arc, amount);
      if (arc.residual == 0) Orphan(p);
    }
    excess_[p] -= kSide * amount;
    if (excess_[p] == 0) Orphan(p);
    // Nearest the root first, and then the children that those add.
    std::reverse(orphans_.begin(), orphans_.end());
    for (size_t i = 0; i < orphans_.size(); ++i) Adopt<kSide>(orphans_[i]);
    forest<kSide>().work += orphans_.size();
    orphans_.clear();
  }

  void Orphan(int32_t p) {
    nodes_[p].parent = kNone;
    orphans_.push_back(p);
  }

  template <int kSide>
  void Adopt(int32_t p) {
    Node& node = nodes_[p];
    const int32_t level = kSide * node.level, end = first_[p + 1];
    for (int32_t a = node.current; a < end && level > 1; ++a) {
      Arc& arc = arcs_[a];
      if (nodes_[arc.head].level == node.level - kSide &&
          Inward<kSide>(arc).residual > 0) {
        node = {node.level, arc.head, a, a};
        return;
      }
    }
    node.level = 0;
    Forest& own = forest<kSide>();
    if (level == own.depth) return;  // It has no children, and can't go deeper.

    int32_t best = kNone, best_level = own.depth;
    for (int32_t a = first_[p]; a < end; ++a) {
      Arc& arc = arcs_[a];
      const Node& other = nodes_[arc.head];
      const int32_t other_level = kSide * other.level;
      if (other_level <= 0) continue;
      if (other.parent == p) Orphan(arc.head);
      if (other_level < best_level && Inward<kSide>(arc).residual > 0) {
        best = a;
        best_level = other_level;
      }
    }
    if (best == kNone) return;
    node = {kSide * (best_level + 1), arcs_[best].head, best, best};
    if (best_level + 1 == own.depth) own.frontier.push_back(p);
  }

  Amount* const excess_;
  const int32_t* const first_;
  Arc* const arcs_;
  std::vector<Node> nodes_;
  Forest source_, sink_;
  std::vector<int32_t> scanned_, orphans_;
};

}  // namespace

void MinimumCut(Network& network, uint8_t* labels) {
  Search(network).Run(labels);
}

}  // namespace densegcrf::maxflow
