// Compiled once for each instruction set; CMake names the table to fill in.
#include "kernels.hpp"

#include "cholesky.hpp"
#include "cycle.hpp"
#include "edges.hpp"
#include "gram.hpp"
#include "passes.hpp"
#include "products.hpp"

namespace densegcrf {
namespace {

template <typename T, typename V>
constexpr PassKernels<T, V> kPass = {
    Project<T, V>, Expand<T, V>,   AddToEnds<true, T, V>, Mix<T, V>,
    AddDots<T, V>, CopyRows<T, V>, FinishScores<T, V>};

template <typename T>
constexpr TypedKernels<T> kTyped = {kPass<T, T>,
                                    kPass<T, double>,
                                    ProjectAndAddGram<RealFormat<double>, T>,
                                    Amend<T>,
                                    Dot<T>,
                                    RankTwo<T>,
                                    AddToEnds<false, T, T>,
                                    WriteSlopes<T>,
                                    InspectRows<T>,

                                    AddSquares<T>,
                                    Weigh<T>,
                                    Unweigh<T>};

#ifdef __SSE2__
constexpr GramKernel<float> kInt16Gram = ProjectAndAddGram<Int16Format, float>;
#else
constexpr GramKernel<float> kInt16Gram = nullptr;
#endif

}  // namespace

const Kernels DENSEGCRF_TABLE = {DENSEGCRF_TABLE_NAME,
                                 SolveByMultigrid,
                                 kTyped<float>,
                                 kTyped<double>,
                                 ProjectAndAddGram<RealFormat<float>, float>,
                                 kInt16Gram,
                                 kLanes<float>,
                                 Cholesky,
                                 CholeskySolve};

}  // namespace densegcrf
