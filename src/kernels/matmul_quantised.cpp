// Products with quantised weights, read in their plain GGUF layout. A few rows are unpacked a chunk at a time into the
// first-level cache and meet every column there, while the next rows are fetched from memory.
#include <algorithm>
#include <cstring>

#include "kernels/isa.h"
#include "kernels/matmul_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul_quantised.cpp"
#include <hwy/foreach_target.h>

#include "kernels/formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kTileRows = kPanels * kLanes;
constexpr int kDirectColumns = kTileColumns * 2 / 3;
constexpr int64_t kColumnsInPass = 258;  // a multiple of every kTileColumns

template <Coding C>
InputLayout layout(ggml_type, int64_t depth) {
    return {ceil_div(depth, kChunk), sizeof(Activations<C>)};
}

template <Coding C>
void prepare(ggml_type, std::span<const float> column, std::byte* input, size_t chunk_stride) {
    for (int64_t k = 0; k < std::ssize(column); k += kChunk, input += chunk_stride) {
        const auto depth = static_cast<int>(std::min<int64_t>(kChunk, std::ssize(column) - k));
        quantise(column.data() + k, depth, *reinterpret_cast<Activations<C>*>(input));
    }
}

// Calls emit(index in the chunk, group) for the first `depth` weights of a chunk.
template <class Format>
HWY_INLINE void unpack(Blocks blocks, int depth, Factors<Format::kCoding>& factors, const auto& emit) {
    const int count = Format::kWeights == kChunk ? 1 : depth / Format::kWeights;
    for (int block = 0; block < count; ++block) {
        Format::unpack(blocks, factors,
                       [&](int index, const auto& group) REPRISE_INLINE_LAMBDA { emit(block + index, group); });
        blocks.first += Format::kBytes;
        blocks.ahead += Format::kBytes * kLanes;
    }
}

// For a few columns, weights go from memory to the multiplier without leaving the registers.
template <class Format, int Columns>
HWY_NOINLINE void add_directly(Blocks blocks, int depth, const Activations<Format::kCoding>* const* inputs, Sums* sums,
                               int panel) {
    Tile<Format::kCoding, 1, Columns> tile(inputs, sums, panel);
    Factors<Format::kCoding> factors;
    unpack<Format>(blocks, depth, factors,
                   [&](int index, const auto& group) REPRISE_INLINE_LAMBDA { tile.add(index, &group); });
    tile.finish(&factors);
}

template <Coding C>
struct UnpackedChunk {
    Group<C> groups[C.groups()][kPanels];
    Factors<C> factors[kPanels];
};

template <class Format>
HWY_NOINLINE void store_unpacked(Blocks blocks, int depth, UnpackedChunk<Format::kCoding>& HWY_RESTRICT chunk,
                                 int panel) {
    unpack<Format>(blocks, depth, chunk.factors[panel], [&](int index, const auto& group) REPRISE_INLINE_LAMBDA {
        for (int quad = 0; quad < Format::kCoding.quads(); ++quad)
            chunk.groups[index][panel].codes[quad] = group.codes[quad];
        chunk.groups[index][panel].scale = group.scale;
    });
}

template <Coding C, int Columns>
HWY_NOINLINE void add_unpacked(const UnpackedChunk<C>& HWY_RESTRICT chunk, int depth,
                               const Activations<C>* const* inputs, Sums* HWY_RESTRICT sums, const std::byte* ahead,
                               int64_t ahead_step) {
    Tile<C, kPanels, Columns> tile(inputs, sums, 0);
    const int64_t groups = depth / C.group;
#pragma GCC unroll 1
    for (int64_t index = 0; index < groups; ++index) {
        prefetch(ahead + index * ahead_step, ahead_step);
        tile.add(index, chunk.groups[index]);
    }
    tile.finish(chunk.factors);
}

// sums[column] = `rows` x each column, for kTileRows rows.
template <class Format>
void multiply_rows(const Product& product, const std::byte* rows, std::span<const Column> columns, Sums* sums) {
    constexpr Coding C = Format::kCoding;
    constexpr int64_t kChunkBytes = int64_t{kChunk} / Format::kWeights * Format::kBytes;
    const int64_t count = std::ssize(columns);
    const int64_t ahead_step = ceil_div(kTileRows * kChunkBytes, ceil_div(count, kTileColumns) * C.groups());
    for (int64_t column = 0; column < count; ++column) std::ranges::fill(sums[column], hn::Zero(kF32));

    for (int64_t chunk = 0; chunk * kChunk < product.depth; ++chunk) {
        const auto depth = static_cast<int>(std::min<int64_t>(kChunk, product.depth - chunk * kChunk));
        const std::byte* ahead = rows + kTileRows * (product.row_stride + chunk * kChunkBytes);
        const auto blocks_of = [&](int panel, const std::byte* fetch) {
            return Blocks{rows + panel * kLanes * product.row_stride + chunk * kChunkBytes, product.row_stride, fetch};
        };
        const Activations<C>* inputs[kTileColumns];
        const auto point_at = [&](int64_t first, int width) {
            for (int c = 0; c < width; ++c) {
                inputs[c] =
                    reinterpret_cast<const Activations<C>*>(columns[first + c].input + chunk * product.chunk_stride);
            }
        };
        if (count <= kDirectColumns) {
            with_constant<kDirectColumns>(count, [&](auto width) REPRISE_INLINE_LAMBDA {
                point_at(0, width);
                for (int panel = 0; panel < kPanels; ++panel)
                    add_directly<Format, width>(blocks_of(panel, ahead + panel * kLanes * kChunkBytes), depth, inputs,
                                                sums, panel);
            });
            continue;
        }
        UnpackedChunk<C> unpacked;
        for (int panel = 0; panel < kPanels; ++panel) {
            // Multiplying takes longer than unpacking, so that is when to fetch. Here the place to write will do.
            store_unpacked<Format>(blocks_of(panel, reinterpret_cast<const std::byte*>(&unpacked)), depth, unpacked,
                                   panel);
        }
        for (int64_t first = 0; first < count; first += kTileColumns, ahead += ahead_step * C.groups()) {
            with_constant<kTileColumns>(count - first, [&](auto width) REPRISE_INLINE_LAMBDA {
                point_at(first, width);
                add_unpacked<C, width>(unpacked, depth, inputs, sums + first, ahead, ahead_step);
            });
        }
    }
}

// The last rows of a product, followed by zeros to fill a tile.
const std::byte* padded(const Product& product, int64_t first_row) {
    thread_local Scratch<std::byte> scratch;
    const auto stride = static_cast<int64_t>(product.row_stride);
    std::byte* copy = scratch.reserve(kTileRows * stride);
    const size_t bytes = (product.rows.end - first_row - 1) * stride + ggml_row_size(product.type, product.depth);
    std::memcpy(copy, product.weights + first_row * stride, bytes);
    std::memset(copy + bytes, 0, kTileRows * stride - bytes);
    return copy;
}

template <class Format>
void multiply(const Product& product) {
    Sums sums[kColumnsInPass];
    const int64_t passes = ceil_div(std::ssize(product.columns), kColumnsInPass);
    for (int64_t pass = 0; pass < passes; ++pass) {
        const Range part = split(std::ssize(product.columns), passes, pass, kTileColumns);
        const auto columns = product.columns.subspan(part.begin, part.size());
        for (int64_t row = product.rows.begin; row < product.rows.end; row += kTileRows) {
            const int64_t rows = std::min(kTileRows, product.rows.end - row);
            multiply_rows<Format>(product,
                                  rows == kTileRows ? product.weights + row * product.row_stride : padded(product, row),
                                  columns, sums);
            for (int64_t c = 0; c < part.size(); ++c) {
                for_each_vector(rows, [&](int64_t first, int64_t count) HWY_ATTR {
                    store_floats(sums[c][first / kLanes], columns[c].output + row + first, count);
                });
            }
        }
    }
}

template <class Format>
constexpr MatmulKernel kKernel = {layout<Format::kCoding>, prepare<Format::kCoding>, multiply<Format>};

const MatmulKernel* find_quantised_kernel(ggml_type type) {
    switch (type) {
        case GGML_TYPE_Q2_K: return &kKernel<Q2K>;
        case GGML_TYPE_Q3_K: return &kKernel<Q3K>;
        case GGML_TYPE_Q4_K: return &kKernel<Q45K<4>>;
        case GGML_TYPE_Q5_K: return &kKernel<Q45K<5>>;
        case GGML_TYPE_Q6_K: return &kKernel<Q6K>;
        case GGML_TYPE_IQ4_XS: return &kKernel<Iq4Xs>;
        case GGML_TYPE_Q4_0: return &kKernel<Q450<4>>;
        case GGML_TYPE_Q5_0: return &kKernel<Q450<5>>;
        case GGML_TYPE_Q8_0: return &kKernel<Q80>;
        case GGML_TYPE_IQ4_NL: return &kKernel<Iq4Nl>;
        case GGML_TYPE_MXFP4: return &kKernel<Mxfp4>;
        default: return nullptr;
    }
}

}  // namespace
}  // namespace reprise::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::kernels {

const MatmulKernel* quantised_kernel(ggml_type type) { return REPRISE_DISPATCH(find_quantised_kernel)(type); }

}  // namespace reprise::kernels
#endif
