// Builds the levels of the multigrid. cycle.hpp runs on them.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <utility>

#include "densegcrf/cpu/multigrid.hpp"

namespace densegcrf {
namespace {

// A link is strong if it has this share of
// its point's largest weight.
constexpr float kStrong = 0.2f;
// And a strong neighbour must lean this much on a point's parents.
constexpr float kShared = 0.35f;
constexpr int kShortestBand = 256;
// The scratch memory of a build is kept for the next, up to this many pixels.
constexpr Index kKeptPixels = 1 << 18;

// A sparse matrix that is written a row at a time.
template <typename Entry>
struct SparseRows {
  struct Row {
    const Entry *first, *last;
    const Entry* begin() const { return first; }
    const Entry* end() const { return last; }
  };

  void Start(int rows, Index expected) {
    starts.Reserve(rows + 2);
    entries.Reserve(expected);
    starts[0] = 0;
  }
  // Where this row goes, with room for `count` entries.
  Entry* Open(int row, Index count) {
    if (starts[row] + count > entries.capacity()) {
      if (starts[row] + count > UINT32_MAX) throw std::bad_alloc();
      HugeBuffer<Entry> larger;
      larger.Reserve(2 * (starts[row] + count));
      std::copy_n(entries.data(), starts[row], larger.data());
      entries = std::move(larger);
    }
    return entries.data() + starts[row];
  }
  void Close(int row, const Entry* end) {
    starts[row + 1] = static_cast<std::uint32_t>(end - entries.data());
  }
  Index Length(int row) const { return starts[row + 1] - starts[row]; }
  Row operator[](int row) const {
    return {entries.data() + starts[row], entries.data() + starts[row + 1]};
  }

  HugeBuffer<std::uint32_t> starts;
  HugeBuffer<Entry> entries;
};

// A level's matrix. Its row sums are kept in place of its diagonal, beside
// which they may be too small for a float.
struct Graph {
  int size = 0;
  SparseRows<Link> links;
  HugeBuffer<double> ground;
};

struct Share {
  int to;
  double weight;
};

// Sums a sparse row, without a branch for each term.
class RowSum {
 public:
  void Reset(int size) {
    slots_.Reserve(size);
    used_.Reserve(size + 1);
    std::fill_n(slots_.data(), size, Slot{0, -1});
  }
  // terms(add) calls add(column, value). Returns the number of columns.
  template <typename Terms>
  int Sum(int row, const Terms& terms) {
    int count = 0;
    Slot* slots = slots_.data();
    int* used = used_.data();
    terms([&](int column, double value) {
      Slot& slot = slots[column];
      used[count] = column;
      count += slot.row != row;
      slot = {slot.sum + value, row};
    });
    return count;
  }
  // Each of those columns must be taken once.
  Share Take(int number) {
    return {used_[number], std::exchange(slots_[used_[number]].sum, 0)};
  }

 private:
  struct Slot {
    double sum;
    int row;
  };
  HugeBuffer<Slot> slots_;
  HugeBuffer<int> used_;
};

class Builder {
 public:
  template <typename T>
  void Build(const ScreenedLaplacian<T>& matrix, Levels& out) {
    points_.Reserve(matrix.grid.pixels());
    matrix.grid.directions == 2 ? ReadEvenSquares(matrix) : Read(matrix);
    Coarsen(out);
  }

 private:
  using Level = Levels::Level;

  // The Schur complement that eliminating the odd squares leaves. Even pixel i
  // becomes point i / 2.
  template <typename T>
  void ReadEvenSquares(const ScreenedLaplacian<T>& h) {
    const int height = h.grid.height, width = h.grid.width;
    fine_.size = static_cast<int>((h.grid.pixels() + 1) / 2);
    fine_.links.Start(fine_.size, 8 * Index{fine_.size});
    fine_.ground.Reserve(fine_.size);
    // Right, down, left and up.
    const int offsets[] = {1, width, -1, -width};
    const auto weight = [&](int i, int k) {
      return h.scale * h.edges[k % 2 * h.stride + i + (k < 2 ? 0 : offsets[k])];
    };
    for (int row = 0; row < height; ++row) {
      for (int column = row % 2; column < width; column += 2) {
        const int i = row * width + column;
        double ground = h.ground_scale * h.confidence[i];
        double straight[4] = {}, corner[4] = {};
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k) {
          if (weight(i, k) == 0) continue;
          const int odd = i + offsets[k];
          const double own = h.ground_scale * h.confidence[odd];
          const double share =
              weight(i, k) / (own + weight(odd, 0) + weight(odd, 1) +
                              weight(odd, 2) + weight(odd, 3));
          ground += share * own;
          straight[k] = share * weight(odd, k);
          corner[k] += share * weight(odd, (k + 1) % 4);
          corner[(k + 3) % 4] += share * weight(odd, (k + 3) % 4);
        }
        Link* out = fine_.links.Open(i / 2, 8);
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k) {
          const int odd = i + offsets[k];
          out = Append(out, (odd + offsets[k]) / 2, straight[k]);
          out = Append(out, (odd + offsets[(k + 1) % 4]) / 2, corner[k]);
        }
        fine_.links.Close(i / 2, out);
        fine_.ground[i / 2] = ground;
        points_[i / 2] = i;
      }
    }
  }

  // Beside row sums of 1 or more, a float can't tell a smaller weight from
  // none.
  static Link* Append(Link* out, int to, double weight) {
    *out = {to, static_cast<float>(weight)};
    return out + (std::fabs(weight) > 1e-8);
  }

  template <typename T>
  void Read(const ScreenedLaplacian<T>& matrix) {
    const Grid grid = matrix.grid;
    fine_.size = static_cast<int>(grid.pixels());
    fine_.links.Start(fine_.size, grid.pixels() * 2 * grid.directions);
    fine_.ground.Reserve(fine_.size);
    for (int i = 0; i < fine_.size; ++i) {
      Link* out = fine_.links.Open(i, 2 * grid.directions);
      for (int k = 0; k < grid.directions; ++k) {
        const int offset = static_cast<int>(grid.Offset(k));
        const T* w = matrix.edges + k * matrix.stride + i;
        for (const int side : {-1, 1}) {
          const double weight = matrix.scale * w[side < 0 ? -offset : 0];
          out = Append(out, i + side * offset, weight);
        }
      }
      fine_.links.Close(i, out);
      fine_.ground[i] = matrix.ground_scale * matrix.confidence[i];
      points_[i] = i;
    }
  }

  void Coarsen(Levels& out) {
    out.levels.resize(Hierarchy::kMaxLevels);
    out.pixels.Reserve(fine_.size);
    out.ground.Reserve(fine_.size);
    out.hierarchy.ground = out.ground.data();
    int depth = 0;
    for (; fine_.size > 0; ++depth) {
      Split(depth + 1 == Hierarchy::kMaxLevels);
      CoverWeakPoints();
      Number();
      if (depth == 0) {
        for (int i = 0; i < fine_.size; ++i) {
          out.pixels[places_[i]] = points_[i];
          out.ground[places_[i]] = static_cast<float>(fine_.ground[i]);
        }
      } else {  // Only now is the order of the last level's parents known.
        const Level& last = out.levels[depth - 1];
        const int size = out.hierarchy.levels[depth - 1].size;
        for (Index e = 0; e < last.parent_starts[size]; ++e) {
          last.parents[e].to = places_[last.parents[e].to];
        }
      }
      FindAnchors();
      Interpolate();
      out.hierarchy.levels[depth] = Store(out.levels[depth]);
      Transpose();
      Project();
      std::swap(fine_, coarse_);
    }
    out.hierarchy.levels[depth] = {};
  }

  // The next level keeps the coarse points, and the fine ones are interpolated
  // from them. Smoothing alone solves the grounded ones. An exact point is a
  // fine one whose neighbours are all its parents.
  enum Kind : char { kOpen, kCoarse, kFine, kExact, kGrounded };

  bool Strong(int point, float weight) const {
    return weight >= thresholds_[point];
  }

  // In order, each open point that another depends on becomes coarse, and the
  // open points that depend on it become fine.
  void Split(bool last) {
    kinds_.Reserve(fine_.size);
    thresholds_.Reserve(fine_.size);
    for (int i = 0; i < fine_.size; ++i) {
      float largest = 0, sum = 0;
      for (const Link& link : fine_.links[i]) {
        largest = std::max(largest, link.weight);
        sum += link.weight;
      }
      thresholds_[i] = kStrong * largest;
      const bool grounded = last || largest == 0 || sum < fine_.ground[i];
      kinds_[i] = grounded ? kGrounded : kOpen;
    }
    Kind* kinds = kinds_.data();
    for (int i = 0; i < fine_.size; ++i) {
      if (kinds[i] != kOpen) continue;
      bool needed = false;
      for (const Link& link : fine_.links[i]) {
        const bool depends =
            (kinds[link.to] == kOpen) & Strong(link.to, link.weight);
        kinds[link.to] = depends ? kFine : kinds[link.to];
        needed |= depends;
      }
      if (needed) kinds[i] = kCoarse;
    }
    std::replace(kinds, kinds + fine_.size, kOpen, kCoarse);
  }

  // Marks i's strong coarse neighbours, and returns its strong fine ones.
  SparseRows<Link>::Row MarkParents(int i) {
    Link* others = row_.data();
    const float threshold = thresholds_[i];
    for (const Link link : fine_.links[i]) {
      const int strong = link.weight >= threshold;
      const Kind kind = kinds_[link.to];
      marks_[link.to] = ((strong & (kind == kCoarse)) - 1) | i;  // Or -1.
      *others = link;
      others += strong & (kind == kFine);
    }
    return {row_.data(), others};
  }

  float ToParent(const Link& link, int i) const {
    return static_cast<float>((marks_[link.to] == i) & (link.weight > 0)) *
           link.weight;
  }

  float WeightToParents(int neighbour, int i) const {
    float sum = 0;
    for (const Link& link : fine_.links[neighbour]) sum += ToParent(link, i);
    return sum;
  }

  // A fine point's parents must speak for its strong fine neighbours too. One
  // that they don't becomes coarse; if there are two, the point itself does.
  void CoverWeakPoints() {
    marks_.Reserve(fine_.size);
    row_.Reserve(fine_.size + 1);
    std::fill_n(marks_.data(), fine_.size, -1);
    for (int i = 0; i < fine_.size; ++i) {
      if (kinds_[i] != kFine) continue;
      int chosen = -1;
      for (const Link& link : MarkParents(i)) {
        if (WeightToParents(link.to, i) * thresholds_[i] >
            kShared * link.weight * thresholds_[link.to]) {
          continue;
        }
        if (chosen >= 0) {
          chosen = i;
          break;
        }
        marks_[chosen = link.to] = i;
      }
      if (chosen >= 0) kinds_[chosen] = kCoarse;
    }
  }

  // The coarse points come first, so a place is also an index in coarse_.
  void Number() {
    places_.Reserve(fine_.size);
    order_.Reserve(fine_.size);
    coarse_.size = static_cast<int>(
        std::count(kinds_.data(), kinds_.data() + fine_.size, kCoarse));
    int coarse = 0, other = coarse_.size;
    for (int i = 0; i < fine_.size; ++i) {
      const bool kept = kinds_[i] == kCoarse;
      order_[places_[i] = kept ? coarse : other] = i;
      coarse += kept;
      other += !kept;
    }
  }

  // Solves each fine point's row for it. A strong fine neighbour is taken for a
  // mean of the point's parents, and a weak one for the point itself.
  void Interpolate() {
    parents_.Start(fine_.size, fine_.links.starts[fine_.size] + fine_.size);
    shares_.Reserve(fine_.size);
    std::fill_n(shares_.data(), fine_.size, 0.0);
    for (int i = 0; i < fine_.size; ++i) {
      Share* const first = parents_.Open(i, fine_.links.Length(i) + 1);
      Share* out = first;
      if (kinds_[i] == kCoarse) *out++ = {places_[i], 1};
      if (kinds_[i] == kFine) {
        for (const Link& other : MarkParents(i)) ShareOut(other, i);
        double total = std::max(fine_.ground[i], 0.0);
        for (const Link& link : fine_.links[i]) {
          const bool parent = marks_[link.to] == i;
          const double weight =
              link.weight + std::exchange(shares_[link.to], 0);
          *out = {places_[link.to], weight};
          out += parent;
          total += weight *
                   (parent | ((kinds_[link.to] == kGrounded) & (weight > 0)));
        }
        const double inverse = 1 / total;
        for (Share* share = first; share < out; ++share) {
          share->weight *= inverse;
        }
        if (out - first == fine_.links.Length(i) && fine_.ground[i] >= 0) {
          kinds_[i] = kExact;  // No fine point has it as a neighbour.
        }
      }
      parents_.Close(i, out);
    }
  }

  // Lists each fine point's positive links to coarse ones.
  void FindAnchors() {
    anchors_.Start(fine_.size, Index{fine_.links.starts[fine_.size]} + 1);
    for (int i = 0; i < fine_.size; ++i) {
      Link* out = anchors_.Open(i, fine_.links.Length(i));
      if (kinds_[i] == kFine) {
        for (const Link& link : fine_.links[i]) {
          *out = link;
          out += (kinds_[link.to] == kCoarse) & (link.weight > 0);
        }
      }
      anchors_.Close(i, out);
    }
  }

  void ShareOut(const Link& link, int i) {
    float sum = 0;
    for (const Link& next : anchors_[link.to]) sum += ToParent(next, i);
    if (!(sum > 0)) return;
    const double share = link.weight / sum;
    for (const Link& next : anchors_[link.to]) {
      shares_[next.to] += share * ToParent(next, i);
    }
  }

  // Stores a range of row_ from links[next] on. Returns where it ends.
  std::uint32_t Pack(int first, int end, Links* links,
                     std::uint32_t next) const {
    for (; first < end; first += 4, ++next) {
      for (int k = 0; k < 4; ++k) {
        const Link link = row_[std::min(first + k, end - 1)];
        links[next].to[k] = link.to;
        links[next].weight[k] =
            link.weight * static_cast<float>(first + k < end);
      }
    }
    return next;
  }

  void FindBands(int length, std::vector<Band>& bands) const {
    bands.assign(1, {0, coarse_.size});
    for (int first = 0; first < fine_.size; first += length) {
      const int count = std::min(length, fine_.size - first);
      const Kind* kinds = &kinds_[first];
      const int kept =
          static_cast<int>(std::count(kinds, kinds + count, kCoarse));
      bands.push_back(
          {bands.back().kept + kept, bands.back().other + count - kept});
    }
  }

  LevelView Store(Level& level) {
    const int size = fine_.size;
    level.starts.Reserve(2 * Index{size} + 1);
    level.links.Reserve((fine_.links.starts[size] + 6 * Index{size}) / 4);
    level.inverse.Reserve(size);
    level.parent_starts.Reserve(size + 1);
    level.parents.Reserve(parents_.starts[size]);
    std::uint32_t parents = 0;
    int reach = kShortestBand;
    level.starts[0] = level.parent_starts[0] = 0;
    for (int place = 0; place < size; ++place) {
      const int i = order_[place];
      const int end = static_cast<int>(fine_.links.Length(i));
      int front = 0, back = end;
      double diagonal = fine_.ground[i];
      for (const Link& link : fine_.links[i]) {
        const int to = places_[link.to];
        const bool earlier = to < place;
        back -= !earlier;
        row_[earlier ? front : back] = {to, link.weight};
        front += earlier;
        reach = std::max(reach, std::abs(link.to - i));
        diagonal += link.weight;
      }
      std::uint32_t* starts = &level.starts[2 * place];
      starts[1] = Pack(0, front, level.links.data(), starts[0]);
      starts[2] = Pack(front, end, level.links.data(), starts[1]);
      level.inverse[place] = static_cast<float>(1 / diagonal);
      // A point with no later neighbour has no residual after the first sweep,
      // and the second overwrites it before anything reads it.
      if (front < end || place < coarse_.size) {
        for (const Share& share : parents_[i]) {
          level.parents[parents++] = {share.to,
                                      static_cast<float>(share.weight)};
        }
      }
      level.parent_starts[place + 1] = parents;
    }
    FindBands(reach, level.bands);
    return {size,
            static_cast<int>(level.bands.size()) - 1,
            level.bands.data(),
            level.starts.data(),
            level.links.data(),
            level.inverse.data(),
            level.parent_starts.data(),
            level.parents.data()};
  }

  // An exact point's row of A P is zero, so it adds nothing to P'(A P).
  void Transpose() {
    children_.Start(coarse_.size, parents_.starts[fine_.size]);
    std::uint32_t* starts = children_.starts.data();
    std::fill_n(starts, coarse_.size + 2, 0);
    for (int i = 0; i < fine_.size; ++i) {
      if (kinds_[i] == kExact) continue;
      for (const Share& share : parents_[i]) ++starts[share.to + 2];
    }
    std::partial_sum(starts, starts + coarse_.size + 2, starts);
    for (int i = 0; i < fine_.size; ++i) {
      if (kinds_[i] == kExact) continue;
      for (const Share& share : parents_[i]) {
        children_.entries[starts[share.to + 1]++] = {i, share.weight};
      }
    }
  }

  // The next level's matrix is P'A P, where P interpolates.
  void Project() {
    coarse_.links.Start(coarse_.size,
                        2 * Index{fine_.links.starts[fine_.size]});
    coarse_.ground.Reserve(coarse_.size);
    left_.Reset(fine_.size);
    whole_.Reset(coarse_.size);
    for (int row = 0; row < coarse_.size; ++row) {
      const int terms = left_.Sum(row, [&](const auto& add) {
        for (const Share& child : children_[row]) {
          double diagonal = fine_.ground[child.to];
          for (const Link& link : fine_.links[child.to]) {
            add(link.to, child.weight * link.weight);
            diagonal += link.weight;
          }
          add(child.to, -child.weight * diagonal);
        }
      });
      const int count = whole_.Sum(row, [&](const auto& add) {
        for (int term = 0; term < terms; ++term) {
          const Share left = left_.Take(term);
          for (const Share& share : parents_[left.to]) {
            add(share.to, left.weight * share.weight);
          }
        }
      });
      Link* out = coarse_.links.Open(row, count);
      double ground = 0;
      for (int column = 0; column < count; ++column) {
        const Share entry = whole_.Take(column);
        ground -= entry.weight;
        out = Append(out, entry.to, entry.weight * (entry.to != row));
      }
      coarse_.links.Close(row, out);
      coarse_.ground[row] = ground;
    }
  }

  Graph fine_, coarse_;
  SparseRows<Link> anchors_;
  SparseRows<Share> parents_, children_;
  HugeBuffer<Kind> kinds_;
  HugeBuffer<float> thresholds_;
  HugeBuffer<int> marks_, places_, order_;
  HugeBuffer<int> points_;  // The pixel of each of the first level's points.
  HugeBuffer<Link> row_;    // One point's links, sifted or sorted.
  HugeBuffer<double> shares_;
  RowSum left_, whole_;
};

}  // namespace

template <typename T>
void Levels::Build(const ScreenedLaplacian<T>& matrix) {
  thread_local std::unique_ptr<Builder> kept;
  auto builder = kept ? std::move(kept) : std::make_unique<Builder>();
  builder->Build(matrix, *this);
  if (matrix.grid.pixels() <= kKeptPixels) kept = std::move(builder);
}

template void Levels::Build(const ScreenedLaplacian<float>&);
template void Levels::Build(const ScreenedLaplacian<double>&);

}  // namespace densegcrf
