// The short causal convolution in front of a recurrent layer. ggml lays its input out as [channel][time] between two
// tensors that are [time][channel], so both the CONCAT that builds that input and SSM_CONV are mostly transposes.
#include <vector>

#include "kernels/annotations.h"
#include "kernels/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kChannels = 64;  // handled together

// Calls body(sequence, channels) for this worker's share.
template <class Body>
HWY_INLINE void for_each_block(int64_t channels, int64_t sequences, const Worker& worker, const Body& body) {
    const Range share = worker.share_of(channels, kChannels);
    for (int64_t sequence = 0; sequence < sequences; ++sequence) {
        for (int64_t first = share.begin; first < share.end; first += kChannels) {
            body(sequence, Range{first, std::min(first + kChannels, share.end)});
        }
    }
}

int64_t floats_between(size_t stride) { return static_cast<int64_t>(stride / sizeof(float)); }

void join_history(ggml_tensor& op, const Worker& worker) {
    const ggml_tensor& history = *op.src[0];
    const ggml_tensor& fresh = *op.src[1];
    const int64_t window = history.ne[0];
    const std::vector<Tap> taps = op.ne[2] == 1 ? taps_of(history) : std::vector<Tap>();
    for_each_block(op.ne[1], op.ne[2], worker, [&](int64_t sequence, Range channels) HWY_ATTR {
        float* joined = row_of<float>(op, channels.begin, sequence);
        const auto* old = row_of<const float>(history, channels.begin, sequence);
        for (int64_t i = 0; i < window; ++i) {
            for (int64_t c = 0; c < channels.size(); ++c) joined[c * op.ne[0] + i] = old[c * window + i];
        }
        transpose(row_of<const float>(fresh, channels.begin, sequence), floats_between(fresh.nb[0]), fresh.ne[0],
                  channels.size(), joined + window, op.ne[0]);
        for (const Tap& tap : taps) {
            float* kept = reinterpret_cast<float*>(tap.snapshot) + channels.begin * window;
            for (int64_t i = 0; i < window; ++i) {
                for (int64_t c = 0; c < channels.size(); ++c)
                    kept[c * window + i] = joined[c * op.ne[0] + tap.tokens + i];
            }
        }
    });
}

void convolve(ggml_tensor& op, const Worker& worker) {
    const ggml_tensor& input = *op.src[0];
    const ggml_tensor& filter = *op.src[1];
    const int64_t length = filter.ne[0];
    thread_local Scratch<float> memory;
    float* weights = memory.reserve((length + input.ne[0]) * kChannels);  // [length][kChannels]
    float* values = weights + length * kChannels;                         // [time][kChannels]
    for_each_block(op.ne[0], op.ne[2], worker, [&](int64_t sequence, Range channels) HWY_ATTR {
        transpose(row_of<const float>(filter, channels.begin), floats_between(filter.nb[1]), channels.size(), length,
                  weights, kChannels);
        transpose(row_of<const float>(input, channels.begin, sequence), floats_between(input.nb[1]), channels.size(),
                  input.ne[0], values, kChannels);
        for (int64_t t = 0; t < op.ne[1]; ++t) {
            for_each_vector(channels.size(), [&](int64_t c, int64_t count) HWY_ATTR {
                Floats sum = hn::Zero(kF32);
                for (int64_t i = 0; i < length; ++i) {
                    sum = hn::MulAdd(load_floats(values + (t + i) * kChannels + c, count),
                                     load_floats(weights + i * kChannels + c, count), sum);
                }
                store_floats(sum, row_of<float>(op, t, sequence) + channels.begin + c, count);
            });
        }
    });
}

}  // namespace
}  // namespace reprise::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::kernels {

// A copy has no sums to keep, so it does no harm that strides decide which version runs.
constexpr Operator kConvInput = {
    [](const ggml_tensor& op) {
        return op.type == GGML_TYPE_F32 && op.op_params[0] == 0 && op.ne[3] == 1 && ggml_is_contiguous(op.src[0]) &&
               op.src[1]->nb[1] == sizeof(float);
    },
    [](ggml_tensor& op, const Worker& worker) { REPRISE_DISPATCH(join_history)(op, worker); },
};

constexpr Operator kConvolution = {
    [](const ggml_tensor& op) { return op.src[0]->type == GGML_TYPE_F32 && op.src[1]->type == GGML_TYPE_F32; },
    [](ggml_tensor& op, const Worker& worker) { REPRISE_DISPATCH(convolve)(op, worker); },
};

}  // namespace reprise::kernels
#endif
