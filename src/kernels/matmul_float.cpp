// Products with F32, F16 and BF16 weights. Each output has one vector of partial sums, filled in order of depth and
// reduced at the end, whatever tile it falls in. Activations keep their full precision.
#include <algorithm>
#include <cstring>

#include "kernels/isa.h"
#include "kernels/matmul_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul_float.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::kernels::HWY_NAMESPACE {
namespace {

constexpr int kTileRows = 4;

// A last tile with fewer rows repeats its final row.
template <class Weight, int Columns>
void multiply_tile(const Product& product, int64_t first_row, const Column* columns, bool first_visit) {
    int64_t rows[kTileRows];
    const Weight* weights[kTileRows];
    Floats sums[kTileRows][Columns];
    for (int r = 0; r < kTileRows; ++r) {
        rows[r] = std::min(first_row + r, product.rows.end - 1);
        weights[r] = reinterpret_cast<const Weight*>(product.weights + rows[r] * product.row_stride);
        for (Floats& sum : sums[r]) sum = hn::Zero(kF32);
    }
    const std::byte* ahead = product.weights + (first_row + 2 * kTileRows) * product.row_stride;
    for_each_vector(product.depth, [&](int64_t k, int64_t count) REPRISE_INLINE_LAMBDA {
        if (first_visit) prefetch(ahead + k * kTileRows * sizeof(Weight), kLanes * kTileRows * sizeof(Weight));
        Floats inputs[Columns];
        for (int c = 0; c < Columns; ++c)
            inputs[c] = load_floats(reinterpret_cast<const float*>(columns[c].input) + k, count);
        for (int r = 0; r < kTileRows; ++r) {
            const Floats weight = load_floats(weights[r] + k, count);
            for (int c = 0; c < Columns; ++c) sums[r][c] = hn::MulAdd(weight, inputs[c], sums[r][c]);
        }
    });
#pragma GCC unroll 4
    for (int r = 0; r < kTileRows; ++r) {
#pragma GCC unroll 6
        for (int c = 0; c < Columns; ++c) columns[c].output[rows[r]] = hn::ReduceSum(kF32, sums[r][c]);
    }
}

template <class Weight>
void multiply(const Product& product) {
    const int64_t count = std::ssize(product.columns);
    for (int64_t block = product.rows.begin; block < product.rows.end; block += kRowGrain) {
        for (int64_t column = 0; column < count; column += kTileColumns) {
            with_constant<kTileColumns>(count - column, [&](auto width) HWY_ATTR {
                for (int64_t row = block; row < std::min(block + kRowGrain, product.rows.end); row += kTileRows) {
                    multiply_tile<Weight, width>(product, row, &product.columns[column], column == 0);
                }
            });
        }
    }
}

// The extra line keeps the columns of a tile out of each other's cache sets.
InputLayout layout(ggml_type, int64_t depth) {
    return {1, round_up(depth * int64_t{sizeof(float)}, kCacheLine) + kCacheLine};
}

void prepare(ggml_type, std::span<const float> column, std::byte* input, size_t) {
    std::memcpy(input, column.data(), column.size_bytes());
}

template <class Weight>
constexpr MatmulKernel kKernel = {layout, prepare, multiply<Weight>};

const MatmulKernel* find_float_kernel(ggml_type type) {
    switch (type) {
        case GGML_TYPE_F32: return &kKernel<float>;
        case GGML_TYPE_F16: return &kKernel<hwy::float16_t>;
        case GGML_TYPE_BF16: return &kKernel<hwy::bfloat16_t>;
        default: return nullptr;
    }
}

}  // namespace
}  // namespace reprise::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::kernels {

const MatmulKernel* float_kernel(ggml_type type) { return REPRISE_DISPATCH(find_float_kernel)(type); }

}  // namespace reprise::kernels
#endif
