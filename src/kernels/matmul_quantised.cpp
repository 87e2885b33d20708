// Products with quantised weights, read in their plain GGUF layout. A few rows are unpacked a chunk at a time into the
// first-level cache and meet every column there, while the next rows are fetched from memory.
#include <algorithm>
#include <cstring>

#include "kernels/isa.h"
#include "kernels/matmul_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul_quantised.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/formats-inl.h"
#include "kernels/grid_formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kTileRows = kPanels * kLanes;
constexpr size_t kManyColumns = 64;
constexpr int64_t kLead = 4608;  // bytes: about what arrives during one wait for memory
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

// kTileRows rows, and as many that will be needed next.
template <class Format>
struct RowTile {
    static constexpr int64_t kChunkBytes = int64_t{kChunk} / Format::kWeights * Format::kBytes;

    int depth_of(int64_t chunk) const { return static_cast<int>(std::min<int64_t>(kChunk, depth - chunk * kChunk)); }
    const std::byte* ahead_of(int64_t chunk) const { return next + chunk * kTileRows * kChunkBytes; }
    Blocks blocks(int64_t chunk, int panel) const {
        return {rows + panel * kLanes * stride + chunk * kChunkBytes, stride,
                ahead_of(chunk) + panel * kLanes * kChunkBytes};
    }

    const std::byte* rows;
    const std::byte* next;
    size_t stride;
    int64_t depth;
};

// For a few columns, weights go from memory to the multiplier without leaving the registers.
template <class Format, int Columns>
HWY_NOINLINE void add_directly(const RowTile<Format>& rows, int64_t chunk, int panel, const Column* columns,
                               size_t chunk_stride, Sums* sums) {
    Tile<Format::kCoding, 1, Columns> tile(columns, chunk * chunk_stride, sums, panel);
    Factors<Format::kCoding> factors;
    Blocks blocks = rows.blocks(chunk, panel);
    // Only a panel ahead, so that it is still in the first-level cache when its turn comes.
    blocks.ahead = (panel + 1 < kPanels ? rows.rows + (panel + 1) * kLanes * rows.stride : rows.next) +
                   chunk * kLanes * RowTile<Format>::kChunkBytes + kLead;
    unpack<Format>(blocks, rows.depth_of(chunk), factors,
                   [&](int index, const auto& group) REPRISE_INLINE_LAMBDA { tile.add(index, &group); });
    tile.finish(&factors);
}

template <class Format, int Columns>
void multiply_directly(const RowTile<Format>& rows, const Column* columns, size_t chunk_stride, Sums* sums) {
    for (int panel = 0; panel < kPanels; ++panel) {
        for (int64_t chunk = 0; chunk * kChunk < rows.depth; ++chunk)
            add_directly<Format, Columns>(rows, chunk, panel, columns, chunk_stride, sums);
    }
}

template <Coding C>
struct UnpackedChunk {
    Group<C> groups[C.groups()][kPanels];
    Factors<C> factors[kPanels];
    int64_t count;  // of groups
};

template <class Format>
HWY_NOINLINE void store_unpacked(Blocks blocks, int depth, UnpackedChunk<Format::kCoding>& HWY_RESTRICT chunk,
                                 int panel) {
    unpack<Format>(blocks, depth, chunk.factors[panel], [&](int index, const auto& group) REPRISE_INLINE_LAMBDA {
        for (int quad = 0; quad < Format::kCoding.quads(); ++quad)
            chunk.groups[index][panel].codes[quad] = group.codes[quad];
        chunk.groups[index][panel].scale = group.scale;
    });
    chunk.count = depth / Format::kCoding.group;
}

// Memory to fetch a little at a time: kLines lines with each group, `step` bytes apart.
struct Ahead {
    static constexpr int kLines = 4;

    const std::byte* next;
    int64_t step;
};

// Adds a chunk's products with `tiles` tiles of columns.
template <Coding C, int Columns>
HWY_NOINLINE void add_unpacked(const UnpackedChunk<C>& HWY_RESTRICT chunk, const Column* columns, int64_t tiles,
                               size_t input_offset, Sums* HWY_RESTRICT sums, Ahead& fetched) {
    Ahead ahead = fetched;
    for (; tiles > 0; --tiles, columns += Columns, sums += Columns) {
        Tile<C, kPanels, Columns> tile(columns, input_offset, sums, 0);
        const int64_t groups = C.scaling == Scaling::floats ? chunk.count : C.groups();
#pragma GCC unroll 1
        for (int64_t index = 0; index < groups; ++index) {
            for (int line = 0; line < Ahead::kLines; ++line, ahead.next += ahead.step) prefetch(ahead.next, 1);
            tile.add(index, chunk.groups[index]);
        }
        tile.finish(chunk.factors);
    }
    fetched = ahead;
}

template <class Format>
void multiply_through_cache(const RowTile<Format>& rows, std::span<const Column> columns, size_t chunk_stride,
                            Sums* sums) {
    constexpr Coding C = Format::kCoding;
    constexpr int64_t kAheadBytes = kTileRows * RowTile<Format>::kChunkBytes;
    const int64_t whole_tiles = std::ssize(columns) / kTileColumns;
    const int64_t rest = std::ssize(columns) % kTileColumns;
    // Fetching is spread over the multiplying if that is long enough, and otherwise over the unpacking too.
    const int64_t lines = ceil_div(std::ssize(columns), kTileColumns) * C.groups() * Ahead::kLines;
    const int64_t unpacking_share = lines * kCacheLine < 3 * kAheadBytes / 2 ? kAheadBytes / kPanels : 0;
    const int64_t step = ceil_div(kAheadBytes - unpacking_share, lines);
    UnpackedChunk<C> unpacked;
    for (int64_t chunk = 0; chunk * kChunk < rows.depth; ++chunk) {
        for (int panel = 0; panel < kPanels; ++panel) {
            Blocks blocks = rows.blocks(chunk, panel);
            if (panel > 0 || unpacking_share == 0)
                blocks.ahead = reinterpret_cast<const std::byte*>(&unpacked);  // needs no fetching
            store_unpacked<Format>(blocks, rows.depth_of(chunk), unpacked, panel);
        }
        Ahead ahead = {rows.ahead_of(chunk) + unpacking_share, step};
        add_unpacked<C, kTileColumns>(unpacked, columns.data(), whole_tiles, chunk * chunk_stride, sums, ahead);
        if (rest == 0) continue;
        with_constant<kTileColumns - 1>(rest, [&](auto width) REPRISE_INLINE_LAMBDA {
            add_unpacked<C, width>(unpacked, columns.last(width).data(), 1, chunk * chunk_stride,
                                   sums + whole_tiles * kTileColumns, ahead);
        });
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

// A large batch's outputs are a power of two apart, and would only evict each other, so they bypass the caches.
void store(const Sums* sums, std::span<const Column> columns, int64_t row, int64_t count) {
    const bool is_large = columns.size() > kManyColumns && count == kTileRows;
    for (const Column& column : columns) {
        float* output = column.output + row;
        if (is_large && hn::IsAligned(kF32, output)) {
            for (int panel = 0; panel < kPanels; ++panel) hn::Stream((*sums)[panel], kF32, output + panel * kLanes);
        } else {
            for_each_vector(count, [&](int64_t i, int64_t n)
                                       REPRISE_INLINE_LAMBDA { store_floats((*sums)[i / kLanes], output + i, n); });
        }
        ++sums;
    }
}

template <class Format>
void multiply_tile(const Product& product, int64_t row, std::span<const Column> columns) {
    const int64_t count = std::min(kTileRows, product.rows.end - row);
    const std::byte* first = product.weights + row * product.row_stride;
    const RowTile<Format> rows = {
        count == kTileRows ? first : padded(product, row),
        row + count < product.rows.end ? first + count * product.row_stride : product.next_rows, product.row_stride,
        product.depth};
    Sums sums[kColumnsInPass];
    for (size_t c = 0; c < columns.size(); ++c) std::ranges::fill(sums[c], hn::Zero(kF32));
    if (std::ssize(columns) <= kDirectColumns) {
        with_constant<kDirectColumns>(std::ssize(columns), [&](auto width) REPRISE_INLINE_LAMBDA {
            multiply_directly<Format, width>(rows, columns.data(), product.chunk_stride, sums);
        });
    } else {
        multiply_through_cache(rows, columns, product.chunk_stride, sums);
    }
    store(sums, columns, row, count);
}

template <class Format>
void multiply(const Product& product) {
    const int64_t passes = ceil_div(std::ssize(product.columns), kColumnsInPass);
    for (int64_t row = product.rows.begin; row < product.rows.end; row += kTileRows) {
        for (int64_t pass = 0; pass < passes; ++pass) {
            const Range part = passes == 1 ? Range{0, std::ssize(product.columns)}
                                           : split(std::ssize(product.columns), passes, pass, kTileColumns);
            multiply_tile<Format>(product, row, product.columns.subspan(part.begin, part.size()));
        }
    }
    if (product.columns.size() > kManyColumns) hwy::FlushStream();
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
        case GGML_TYPE_IQ1_S: return &kKernel<Grid<Iq1S>>;
        case GGML_TYPE_IQ1_M: return &kKernel<Grid<Iq1M>>;
        case GGML_TYPE_IQ2_XXS: return &kKernel<Grid<Iq2Xxs>>;
        case GGML_TYPE_IQ2_XS: return &kKernel<Grid<Iq2Xs>>;
        case GGML_TYPE_IQ2_S: return &kKernel<Grid<Iq2S>>;
        case GGML_TYPE_IQ3_XXS: return &kKernel<Grid<Iq3Xxs>>;
        case GGML_TYPE_IQ3_S: return &kKernel<Grid<Iq3S>>;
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
