#include "kernels/attention_kernel.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention_kernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::kernels::HWY_NAMESPACE {
namespace {

constexpr float kMasked = -std::numeric_limits<float>::infinity();
constexpr int kStripVectors = 4;
constexpr int64_t kStrip = kStripVectors * kLanes;  // columns of a small product's right side
constexpr int64_t kStripDepth = 64;                 // its rows; the whole fits the first-level cache

struct Matrix {
    float* data;
    int64_t stride;

    Matrix at(int64_t row, int64_t column) const { return {data + row * stride + column, stride}; }
};

// out[row][0, kStrip) (+)= left[row][0, depth) x strip[depth][kStrip], summed in order of depth.
template <int Rows>
HWY_INLINE void multiply_tile(const float* left, int64_t left_stride, Matrix strip, int64_t depth, Matrix out,
                              bool add) {
    Floats sums[Rows][kStripVectors];
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
        for (int v = 0; v < kStripVectors; ++v)
            sums[r][v] = add ? hn::LoadU(kF32, out.at(r, v * kLanes).data) : hn::Zero(kF32);
    }
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 6
        for (int r = 0; r < Rows; ++r) {
            const Floats factor = hn::Set(kF32, left[r * left_stride + k]);
            for (int v = 0; v < kStripVectors; ++v) {
                sums[r][v] = hn::MulAdd(factor, hn::Load(kF32, strip.at(k, v * kLanes).data), sums[r][v]);
            }
        }
    }
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
        for (int v = 0; v < kStripVectors; ++v) hn::StoreU(sums[r][v], kF32, out.at(r, v * kLanes).data);
    }
}

HWY_NOINLINE void multiply_strip(const float* left, int64_t left_stride, int64_t rows, Matrix strip, int64_t depth,
                                 Matrix out, bool add) {
    for (int64_t row = 0; row < rows; row += kTileColumns) {
        with_constant<kTileColumns>(rows - row, [&](auto height) HWY_ATTR {
            multiply_tile<height>(left + row * left_stride, left_stride, strip, depth, out.at(row, 0), add);
        });
    }
}

// The keys or the values of one head in one segment.
class CachedRows {
public:
    CachedRows(const ggml_tensor& tensor, const QueryTile& tile, const Segment& segment)
        : tensor_(tensor),
          segment_(segment),
          first_(row_of<const std::byte>(tensor, 0, tile.head_of(0) / (tile.op->src[0]->ne[2] / tensor.ne[2]),
                                         tile.slice / (tile.op->src[0]->ne[3] / tensor.ne[3]))),
          to_float_(ggml_get_type_traits(tensor.type)->to_float),
          block_(ggml_blck_size(tensor.type)) {}

    // out[slot - slots.begin][0, width) = elements [first, first + width) of each slot, or zero where there are none.
    // `first` starts a block of the type. Fetches meanwhile the same part of `next`, `rows_on` rows later.
    void load(Range slots, int64_t first, int64_t width, float* out, const CachedRows& next, int64_t rows_on) const {
        const int64_t count = std::min(width, tensor_.ne[0] - first);
        const int64_t offset = first / block_ * static_cast<int64_t>(tensor_.nb[0]);
        const int64_t bytes = count / block_ * static_cast<int64_t>(tensor_.nb[0]);
        for (int64_t slot = slots.begin; slot < slots.end; ++slot, out += width) {
            const bool present = segment_.columns[slot] >= 0;
            if (present) {
                const std::byte* row = first_ + segment_.rows[slot] * tensor_.nb[1] + offset;
                prefetch<Into::outer>(next.first_ + (segment_.rows[slot] + rows_on) * next.tensor_.nb[1] + offset,
                                      bytes);
                widen(row, count, out);
            }
            if (!present || count < width) std::fill(out + (present ? count : 0), out + width, 0.0F);
        }
    }

private:
    HWY_INLINE void widen(const std::byte* row, int64_t count, float* out) const {
        if (tensor_.type == GGML_TYPE_F16) {
            for_each_vector(count, [&](int64_t i, int64_t n) HWY_ATTR {
                store_floats(load_floats(reinterpret_cast<const hwy::float16_t*>(row) + i, n), out + i, n);
            });
        } else if (tensor_.type == GGML_TYPE_Q8_0) {
            for (int64_t first = 0; first < count; first += 32, row += 34) {
                const Floats scale = hn::Set(kF32, hwy::F32FromF16Mem(row));
                for (int64_t i = 0; i < 32; i += kLanes) {
                    const auto codes =
                        hn::LoadU(hn::Rebind<int8_t, decltype(kI32)>(), reinterpret_cast<const int8_t*>(row) + 2 + i);
                    hn::StoreU(hn::Mul(hn::ConvertTo(kF32, hn::PromoteTo(kI32, codes)), scale), kF32, out + first + i);
                }
            }
        } else if (tensor_.type == GGML_TYPE_F32) {
            std::memcpy(out, row, count * sizeof(float));
        } else {
            to_float_(row, out, count);
        }
    }

    const ggml_tensor& tensor_;
    const Segment& segment_;
    const std::byte* first_;
    ggml_to_float_t to_float_;
    int64_t block_;
};

// Fills biases[slot] from one row of the mask, and returns a range of whole vectors that holds the visible slots.
Range load_biases(const hwy::float16_t* mask, const Segment& segment, float* biases) {
    std::fill_n(biases, kSegmentKeys, kMasked);
    const auto [begin, end] = segment.slots;
    if (mask != nullptr && segment.consecutive) {
        for_each_vector(end - begin, [&](int64_t i, int64_t n) HWY_ATTR {
            store_floats(load_floats(mask + segment.columns[begin] + i, n), biases + begin + i, n);
        });
    } else {
        for (int64_t slot = begin; slot < end; ++slot) {
            const int32_t column = segment.columns[slot];
            if (column >= 0) biases[slot] = mask != nullptr ? hwy::F32FromF16Mem(mask + column) : 0;
        }
    }
    const auto hidden = [&](int64_t slot) HWY_ATTR {
        return hn::AllTrue(kF32, hn::Eq(hn::Load(kF32, biases + slot), hn::Set(kF32, kMasked)));
    };
    Range visible = {0, kSegmentKeys};
    while (!visible.empty() && hidden(visible.end - kLanes)) visible.end -= kLanes;
    while (!visible.empty() && hidden(visible.begin)) visible.begin += kLanes;
    return visible;
}

// ALiBi's factor for the mask.
float slope_of(const ggml_tensor& op, int64_t head) {
    const float max_bias = float_param(op, 1);
    if (max_bias <= 0) return 1;
    const auto steep = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(op.src[0]->ne[2])));
    const float rank = head < steep ? static_cast<float>(head + 1) : static_cast<float>(head - steep) + 0.5F;
    return std::exp2(-max_bias * rank / static_cast<float>(steep));
}

// Turns scores[slots] into exp(score - peak). A slot always falls in the same lane of the sum.
HWY_INLINE void soften(float* scores, const float* biases, Range slots, float slope, float cap, float& peak,
                       float& weight) {
    const Floats masked = hn::Set(kF32, kMasked);
    Floats peaks = masked;
    for (int64_t slot = slots.begin; slot < slots.end; slot += kLanes) {
        Floats score = hn::Load(kF32, scores + slot);
        if (cap != 0) score = hn::Mul(hn::Set(kF32, cap), hn::Tanh(kF32, score));
        const Floats bias = hn::Load(kF32, biases + slot);
        score = hn::IfThenElse(hn::Eq(bias, masked), masked, hn::MulAdd(bias, hn::Set(kF32, slope), score));
        hn::Store(score, kF32, scores + slot);
        peaks = hn::Max(peaks, score);
    }
    peak = hn::ReduceMax(kF32, peaks);
    Floats weights = hn::Zero(kF32);
    for (int64_t slot = slots.begin; slot < slots.end; slot += kLanes) {
        const Floats gap = hn::Sub(hn::Load(kF32, scores + slot), hn::Set(kF32, peak));
        // Smaller weights are lost in the sum, and would only make slow subnormals.
        const Floats share = hn::IfThenElseZero(hn::Gt(gap, hn::Set(kF32, -60)), hn::Exp(kF32, gap));
        hn::Store(share, kF32, scores + slot);
        weights = hn::Add(weights, share);
    }
    weight = hn::ReduceSum(kF32, weights);
}

void load_queries(const QueryTile& tile, float* queries) {
    const ggml_tensor& source = *tile.op->src[0];
    const float cap = float_param(*tile.op, 2);
    const Floats scale = hn::Set(kF32, float_param(*tile.op, 0) / (cap != 0 ? cap : 1));
    for (int64_t query = 0; query < tile.queries(); ++query, queries += source.ne[0]) {
        const auto* values = row_of<const float>(source, tile.token_of(query), tile.head_of(query), tile.slice);
        for_each_vector(source.ne[0], [&](int64_t i, int64_t n) HWY_ATTR {
            store_floats(hn::Mul(load_floats(values + i, n), scale), queries + i, n);
        });
    }
}

// scores[query][slots, widened to whole strips] = queries x keys.
void score(const QueryTile& tile, const float* queries, const Segment& segment, Range slots, Matrix scores) {
    const CachedRows keys(*tile.op->src[1], tile, segment), values(*tile.op->src[2], tile, segment);
    const int64_t depth = tile.op->src[1]->ne[0];
    HWY_ALIGN float rows[kStrip * kStripDepth];
    HWY_ALIGN float strip[kStripDepth * kStrip];
    for (int64_t slot = slots.begin / kStrip * kStrip; slot < slots.end; slot += kStrip) {
        for (int64_t first = 0; first < depth; first += kStripDepth) {
            keys.load({slot, slot + kStrip}, first, kStripDepth, rows, values, 0);
            transpose(rows, kStripDepth, kStrip, kStripDepth, strip, kStrip);
            multiply_strip(queries + first, depth, tile.queries(), {strip, kStrip},
                           std::min(kStripDepth, depth - first), scores.at(0, slot), first > 0);
        }
    }
}

// result.values = shares[query][slots] x values.
void weigh_values(const QueryTile& tile, Matrix shares, const Segment& segment, Range slots, const Partial& result) {
    const CachedRows keys(*tile.op->src[1], tile, segment), values(*tile.op->src[2], tile, segment);
    constexpr int64_t kWidth = std::max<int64_t>(kStrip, 32);  // no narrower than a quantised block
    HWY_ALIGN float rows[kStripDepth * kWidth];
    for (int64_t slot = slots.begin; slot < slots.end; slot += kStripDepth) {
        const Range part = {slot, std::min(slot + kStripDepth, slots.end)};
        for (int64_t first = 0; first < tile.op->ne[0]; first += kWidth) {
            values.load(part, first, kWidth, rows, keys, kSegmentKeys);
            for (int64_t column = 0; column < kWidth; column += kStrip) {
                multiply_strip(shares.at(0, slot).data, shares.stride, tile.queries(), {rows + column, kWidth},
                               part.size(), {result.values + first + column, result.stride}, slot > slots.begin);
            }
        }
    }
}

void attend(const QueryTile& tile, const float* queries, const Segment& segment, const Partial& result) {
    const ggml_tensor* mask = tile.op->src[3];
    const int64_t sharing = mask != nullptr && mask->ne[2] > 1 ? 1 : tile.heads();  // queries for each mask row
    thread_local Scratch<float> bias_memory;
    float* biases = bias_memory.reserve(tile.queries() / sharing * kSegmentKeys);
    Range slots = {kSegmentKeys, 0};
    for (int64_t query = 0; query < tile.queries(); query += sharing) {
        const auto* row =
            mask == nullptr ? nullptr
                            : row_of<const hwy::float16_t>(*mask, tile.token_of(query),
                                                           tile.head_of(query) % mask->ne[2], tile.slice % mask->ne[3]);
        const Range visible = load_biases(row, segment, biases + query / sharing * kSegmentKeys);
        if (!visible.empty()) slots = {std::min(slots.begin, visible.begin), std::max(slots.end, visible.end)};
    }
    if (slots.empty()) {
        std::fill_n(result.peaks, tile.queries(), kMasked);
        return;
    }

    thread_local Scratch<float> score_memory;
    constexpr int64_t kScoreStride = kSegmentKeys + 16;  // keeps a tile's rows out of each other's cache sets
    const Matrix scores = {score_memory.reserve(tile.queries() * kScoreStride), kScoreStride};
    score(tile, queries, segment, slots, scores);
    for (int64_t query = 0; query < tile.queries(); ++query) {
        soften(scores.at(query, 0).data, biases + query / sharing * kSegmentKeys, slots,
               slope_of(*tile.op, tile.head_of(query)), float_param(*tile.op, 2), result.peaks[query],
               result.weights[query]);
    }
    weigh_values(tile, scores, segment, slots, result);
}

void merge(const QueryTile& tile, const Partial& next, const Partial& total) {
    for (int64_t query = 0; query < tile.queries(); ++query) {
        const float old_peak = total.peaks[query];
        const float new_peak = next.peaks[query];
        if (new_peak == kMasked) continue;
        float* sums = total.values + query * total.stride;
        const float* more = next.values + query * next.stride;
        total.peaks[query] = std::max(old_peak, new_peak);
        if (old_peak == kMasked) {
            total.weights[query] = next.weights[query];
            std::copy_n(more, tile.op->ne[0], sums);
            continue;
        }
        const float lower = std::exp(-std::abs(old_peak - new_peak));
        const float keep = old_peak < new_peak ? lower : 1;
        const float take = old_peak < new_peak ? 1 : lower;
        total.weights[query] = total.weights[query] * keep + next.weights[query] * take;
        for_each_vector(tile.op->ne[0], [&](int64_t i, int64_t n) HWY_ATTR {
            const Floats kept = hn::Mul(load_floats(sums + i, n), hn::Set(kF32, keep));
            store_floats(hn::MulAdd(load_floats(more + i, n), hn::Set(kF32, take), kept), sums + i, n);
        });
    }
}

void finish(const QueryTile& tile, const Partial& total) {
    const ggml_tensor* sinks = tile.op->src[4];
    for (int64_t query = 0; query < tile.queries(); ++query) {
        auto* out = row_of<float>(*tile.op, tile.head_of(query), tile.token_of(query), tile.slice);
        if (total.peaks[query] == kMasked) {
            std::fill_n(out, tile.op->ne[0], 0.0F);
            continue;
        }
        const float sink =
            sinks != nullptr ? std::exp(row_of<float>(*sinks, 0)[tile.head_of(query)] - total.peaks[query]) : 0;
        const Floats inverse = hn::Set(kF32, 1 / (total.weights[query] + sink));
        for_each_vector(tile.op->ne[0], [&](int64_t i, int64_t n) HWY_ATTR {
            store_floats(hn::Mul(load_floats(total.values + query * total.stride + i, n), inverse), out + i, n);
        });
    }
}

constexpr AttentionKernel kKernel = {load_queries, attend, merge, finish};

}  // namespace
}  // namespace reprise::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::kernels {

const AttentionKernel& attention_kernel() { return REPRISE_DISPATCH(kKernel); }

}  // namespace reprise::kernels
#endif
