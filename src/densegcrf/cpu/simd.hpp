// Vectors as wide as this translation unit's instruction set.
//
// The kernels live in an unnamed namespace and call no inline function of the
// standard library: the linker could otherwise pick, for every caller, a copy
// that uses instructions which the processor lacks.
#ifndef DENSEGCRF_CPU_SIMD_HPP_
#define DENSEGCRF_CPU_SIMD_HPP_

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include <cstdint>
#include <type_traits>
#include <utility>

#define DENSEGCRF_INLINE inline __attribute__((always_inline))
#ifdef __clang__
#define DENSEGCRF_ONE_COPY __attribute__((noinline))
#else
#define DENSEGCRF_ONE_COPY __attribute__((noipa))
#endif
#define DENSEGCRF_UNROLL _Pragma("GCC unroll 16")

namespace densegcrf {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <typename T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <typename T, int kCount>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
  typedef T Unaligned
      __attribute__((vector_size(kCount * sizeof(T)), aligned(1), may_alias));
};
template <typename T, int kCount = kLanes<T>>
using Vector = typename VectorOf<T, kCount>::Type;

template <typename T, int kCount = kLanes<T>>
DENSEGCRF_INLINE Vector<T, kCount> Load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, kCount>::Unaligned*>(
      from);
}

template <typename T, int kCount = kLanes<T>>
DENSEGCRF_INLINE void Store(Vector<T, kCount> value, T* to) {
  *reinterpret_cast<typename VectorOf<T, kCount>::Unaligned*>(to) = value;
}

// Loads one vector of V, which is T or wider. GCC 12 splits a generic
// conversion in two, hence the intrinsics.
template <typename V, typename T>
DENSEGCRF_INLINE Vector<V> LoadAs(const T* from) {
  if constexpr (std::is_same<V, T>::value) {
    return Load(from);
  } else {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#elif defined(__AVX2__)
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    return __builtin_convertvector((Load<T, kLanes<V>>(from)), Vector<V>);
#endif
  }
}

constexpr int kLineBytes = 64;

// Fetches from[offset] into the second-level cache. It need not exist.
template <typename T>
DENSEGCRF_INLINE void Prefetch(const T* from, std::int64_t offset) {
  const std::uintptr_t address =
      reinterpret_cast<std::uintptr_t>(from) + offset * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// Stores an aligned vector past the caches. Other threads may not see it until
// after FinishStreaming().
template <typename T>
DENSEGCRF_INLINE void Stream(Vector<T> value, T* to) {
#if defined(__AVX512F__)
  _mm512_stream_ps(reinterpret_cast<float*>(to), __m512(value));
#elif defined(__AVX2__)
  _mm256_stream_ps(reinterpret_cast<float*>(to), __m256(value));
#else
  Store(value, to);
#endif
}

DENSEGCRF_INLINE void FinishStreaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// Stops the compiler from loading a value again for each of its uses.
template <typename V>
DENSEGCRF_INLINE V InRegister(V value) {
#ifdef __SSE2__
  asm("" : "+v"(value));
#endif
  return value;
}

#ifdef __SSE2__
// Each 32-bit lane of a and b holds two int16s. Adds both products to sum.
DENSEGCRF_INLINE Vector<std::uint32_t> AddPairProducts(
    Vector<std::uint32_t> sum, Vector<std::uint32_t> a,
    Vector<std::uint32_t> b) {
  using Pairs = Vector<std::uint32_t>;
#if defined(__AVX512F__)
  return Pairs(_mm512_dpwssd_epi32(__m512i(sum), __m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return sum + Pairs(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#else
  return sum + Pairs(_mm_madd_epi16(__m128i(a), __m128i(b)));
#endif
}
#endif

// Combines the two halves of a vector until kTarget lanes are left.
template <int kTarget, typename T, int kCount = kLanes<T>, typename Combine>
DENSEGCRF_INLINE Vector<T, kTarget> Fold(Vector<T, kCount> value,
                                         Combine combine) {
  if constexpr (kCount == kTarget) {
    return value;
  } else {
    Vector<T, kCount / 2> halves[2];
    __builtin_memcpy(halves, &value, sizeof value);
    return Fold<kTarget, T, kCount / 2>(combine(halves[0], halves[1]), combine);
  }
}

constexpr auto kAdd = [](auto a, auto b) { return a + b; };
constexpr auto kLarger = [](auto a, auto b) { return a > b ? a : b; };

template <typename T, typename Combine>
DENSEGCRF_INLINE T Reduce(Vector<T> value, Combine combine) {
  const Vector<T, 2> pair = Fold<2, T>(value, combine);
  return combine(pair[0], pair[1]);
}

// Within each group of four lanes: a0 + a1, a2 + a3, b0 + b1, b2 + b3.
template <int... kLane>
DENSEGCRF_INLINE Vector<float> AddNeighbours(
    Vector<float> a, Vector<float> b, std::integer_sequence<int, kLane...>) {
#define DENSEGCRF_SOURCE \
  (kLane / 4 * 4 + kLane % 2 * 2 + kLane % 4 / 2 * kLanes<float>)
#ifdef __clang__
  return __builtin_shufflevector(a, b, DENSEGCRF_SOURCE...) +
         __builtin_shufflevector(a, b, (DENSEGCRF_SOURCE + 1)...);
#else
  constexpr Vector<std::int32_t> kEven{DENSEGCRF_SOURCE...};
  return __builtin_shuffle(a, b, kEven) + __builtin_shuffle(a, b, kEven + 1);
#endif
#undef DENSEGCRF_SOURCE
}

// The sum of the lanes of each of four vectors.
DENSEGCRF_INLINE Vector<float, 4> SumEach(Vector<float> a, Vector<float> b,
                                          Vector<float> c, Vector<float> d) {
  constexpr std::make_integer_sequence<int, kLanes<float>> kAll;
  return Fold<4, float>(
      AddNeighbours(AddNeighbours(a, b, kAll), AddNeighbours(c, d, kAll), kAll),
      kAdd);
}

template <int... kLane>
DENSEGCRF_INLINE Vector<double, 2> SumBoth(
    Vector<double> a, Vector<double> b, std::integer_sequence<int, kLane...>) {
#define DENSEGCRF_SOURCE (kLane / 2 * 2 + kLane % 2 * kLanes<double>)
#ifdef __clang__
  const Vector<double> pairs =
      __builtin_shufflevector(a, b, DENSEGCRF_SOURCE...) +
      __builtin_shufflevector(a, b, (DENSEGCRF_SOURCE + 1)...);
#else
  constexpr Vector<std::int64_t> kEven{DENSEGCRF_SOURCE...};
  const Vector<double> pairs =
      __builtin_shuffle(a, b, kEven) + __builtin_shuffle(a, b, kEven + 1);
#endif
#undef DENSEGCRF_SOURCE
  return Fold<2, double>(pairs, kAdd);
}

// The sum of the lanes of each of two vectors.
DENSEGCRF_INLINE Vector<double, 2> SumBoth(Vector<double> a, Vector<double> b) {
  return SumBoth(a, b, std::make_integer_sequence<int, kLanes<double>>{});
}

// Calls visit(count, first) on blocks of kBlock rows, then on smaller blocks,
// where count is a compile-time constant.
template <int kBlock, typename Visit>
DENSEGCRF_INLINE void ForEachBlock(int rows, const Visit& visit,
                                   int first = 0) {
  for (; first + kBlock <= rows; first += kBlock) {
    visit(std::integral_constant<int, kBlock>{}, first);
  }
  if constexpr (kBlock > 1) ForEachBlock<kBlock / 2>(rows, visit, first);
}

}  // namespace
}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_SIMD_HPP_
