// Vector types and the few building blocks that several kernels share. Compiled once for each Highway target.
#if defined(REPRISE_KERNELS_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_KERNELS_SIMD_INL_H
#undef REPRISE_KERNELS_SIMD_INL_H
#else
#define REPRISE_KERNELS_SIMD_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/operator.h"

#define REPRISE_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace reprise::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kF32;
constexpr hn::ScalableTag<int32_t> kI32;
constexpr hn::ScalableTag<uint32_t> kU32;
constexpr hn::ScalableTag<int16_t> kI16;
constexpr hn::ScalableTag<int8_t> kI8;
constexpr hn::ScalableTag<uint8_t> kU8;

using Floats = hn::Vec<decltype(kF32)>;
using Ints = hn::Vec<decltype(kI32)>;
using Words = hn::Vec<decltype(kU32)>;

constexpr int64_t kLanes = hn::MaxLanes(kF32);

// Columns in a tile of accumulators, which must leave a few of the 16 or 32 vector registers free.
constexpr int kTileColumns = HWY_TARGET == HWY_AVX2 ? 3 : 6;

// Calls `body` with `count`, which is in [1, Most], as a compile-time constant.
template <int Most, class Body>
HWY_INLINE void with_constant(int64_t count, const Body& body) {
    if constexpr (Most > 1) {
        if (count < Most) return with_constant<Most - 1>(count, body);
    }
    body(std::integral_constant<int, Most>{});
}

// Sixteen bytes from each of kLanes rows, turned so that lane r of element i is 32-bit word i of row r.
HWY_INLINE std::array<Words, 4> load_transposed(const std::byte* first, size_t stride) {
    const hn::Full128<uint8_t> block;
    const hn::Repartition<uint64_t, decltype(kU32)> pairs;
    // Hidden from the optimiser, which would otherwise keep a pointer to every row and run out of registers, and
    // would gather the prefetches that callers put between these loads into one burst.
    const std::byte* quarters[kLanes / 4];
    for (int i = 0; i < kLanes / 4; ++i) {
        quarters[i] = first + stride * 4 * i;
        asm volatile("" : "+r"(quarters[i]));
    }
    const auto every_fourth_row = [&](size_t row) REPRISE_INLINE_LAMBDA {
        const auto load = [&](int quarter) REPRISE_INLINE_LAMBDA {
            return hn::LoadU(block, reinterpret_cast<const uint8_t*>(quarters[quarter] + row * stride));
        };
        auto rows = hn::ResizeBitCast(kU8, load(0));
#if HWY_MAX_BYTES >= 32
        rows = hn::InsertBlock<1>(rows, load(1));
#endif
#if HWY_MAX_BYTES >= 64
        rows = hn::InsertBlock<2>(rows, load(2));
        rows = hn::InsertBlock<3>(rows, load(3));
#endif
        return hn::BitCast(kU32, rows);
    };
    const Words a = every_fourth_row(0), b = every_fourth_row(1), c = every_fourth_row(2), d = every_fourth_row(3);
    const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(kU32, a, b));
    const auto ab_high = hn::BitCast(pairs, hn::InterleaveUpper(kU32, a, b));
    const auto cd_low = hn::BitCast(pairs, hn::InterleaveLower(kU32, c, d));
    const auto cd_high = hn::BitCast(pairs, hn::InterleaveUpper(kU32, c, d));
    return {hn::BitCast(kU32, hn::InterleaveLower(pairs, ab_low, cd_low)),
            hn::BitCast(kU32, hn::InterleaveUpper(pairs, ab_low, cd_low)),
            hn::BitCast(kU32, hn::InterleaveLower(pairs, ab_high, cd_high)),
            hn::BitCast(kU32, hn::InterleaveUpper(pairs, ab_high, cd_high))};
}

// to[column][row] = from[row][column]. Strides are in floats.
HWY_INLINE void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                          int64_t to_stride) {
    const int64_t whole_rows = rows - rows % kLanes;
    const int64_t whole_columns = columns - columns % 4;
    for (int64_t row = 0; row < whole_rows; row += kLanes) {
        for (int64_t column = 0; column < whole_columns; column += 4) {
            const auto turned = load_transposed(reinterpret_cast<const std::byte*>(from + row * from_stride + column),
                                                from_stride * sizeof(float));
            for (int i = 0; i < 4; ++i) {
                hn::StoreU(hn::BitCast(kF32, turned[i]), kF32, to + (column + i) * to_stride + row);
            }
        }
    }
    for (int64_t row = whole_columns < columns ? 0 : whole_rows; row < rows; ++row) {
        for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
            to[column * to_stride + row] = from[row * from_stride + column];
        }
    }
}

// kLanes values of float, hwy::float16_t or hwy::bfloat16_t, or the first `count` followed by zeros.
template <class T>
HWY_INLINE Floats load_floats(const T* from, int64_t count = kLanes) {
    if constexpr (std::is_same_v<T, float>) {
        return count == kLanes ? hn::LoadU(kF32, from) : hn::LoadN(kF32, from, count);
    } else {
        const hn::Rebind<uint16_t, decltype(kF32)> bits;
        const auto* raw = reinterpret_cast<const uint16_t*>(from);
        const auto halves = count == kLanes ? hn::LoadU(bits, raw) : hn::LoadN(bits, raw, count);
        return hn::PromoteTo(kF32, hn::BitCast(hn::Rebind<T, decltype(kF32)>(), halves));
    }
}

HWY_INLINE void store_floats(Floats values, float* to, int64_t count) {
    if (count == kLanes) {
        hn::StoreU(values, kF32, to);
    } else {
        hn::StoreN(values, kF32, to, count);
    }
}

// Calls body(index, count) for each vector of [0, size); only the last can have fewer than kLanes.
template <class Body>
HWY_INLINE void for_each_vector(int64_t size, const Body& body) {
    int64_t index = 0;
    for (; index + kLanes <= size; index += kLanes) body(index, kLanes);
    if (index < size) body(index, size - index);
}

enum class Into : uint8_t { outer = 2, first_level = 3 };

// Asks for the cache lines of [begin, begin + bytes). The range need not be valid memory.
template <Into Cache = Into::first_level>
HWY_INLINE void prefetch(const std::byte* begin, int64_t bytes) {
    for (int64_t offset = 0; offset < bytes; offset += kCacheLine)
        __builtin_prefetch(begin + offset, 0, static_cast<int>(Cache));
}

}  // namespace reprise::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
