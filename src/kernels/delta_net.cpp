// GATED_DELTA_NET, one token at a time, so that a batch can end or be tapped anywhere:
//
//     delta = beta * (v - decay * S'k)        S = decay * S + k delta'        output = S'q / sqrt(size)
//
// The columns of S evolve independently. A job turns a strip of them so that each has a lane, which leaves no sum
// across lanes, and keeps that strip in the first-level cache for the whole batch.
#include <cmath>
#include <vector>

#include "kernels/annotations.h"
#include "kernels/isa.h"
#include "kernels/state_update.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/delta_net.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::kernels::HWY_NAMESPACE {
namespace {

constexpr int kVectors = 4;
constexpr int64_t kStrip = kVectors * kLanes;

using Strip = std::array<Floats, kVectors>;

Strip zeros() { return {hn::Zero(kF32), hn::Zero(kF32), hn::Zero(kF32), hn::Zero(kF32)}; }

// S'k, with the same sum as advance(). Fetches a strip of the same size meanwhile.
HWY_INLINE Strip recall(const Strip* state, int64_t size, const float* key, const float* ahead) {
    Strip recalled = zeros();
    for (int64_t i = 0; i < size; ++i) {
        prefetch(reinterpret_cast<const std::byte*>(ahead + i * kStrip), sizeof(Strip));
        for (int v = 0; v < kVectors; ++v) recalled[v] = hn::MulAdd(state[i][v], hn::Set(kF32, key[i]), recalled[v]);
    }
    return recalled;
}

struct Token {
    const float* query;
    const float* key;
    const float* next_key;
    const float* value;
    float decay;
    float beta;
    float* output;
};

// Takes S'k for this token and, in the same pass over the state, returns it for the next.
HWY_INLINE Strip advance(Strip* HWY_RESTRICT state, int64_t size, const Token& token, const Strip& recalled) {
    const Floats decay = hn::Set(kF32, token.decay);
    Strip delta;
    for (int v = 0; v < kVectors; ++v) {
        const Floats error = hn::NegMulAdd(decay, recalled[v], hn::LoadU(kF32, token.value + v * kLanes));
        delta[v] = hn::Mul(error, hn::Set(kF32, token.beta));
    }
    Strip output = zeros();
    Strip next = zeros();
    for (int64_t i = 0; i < size; ++i) {
        for (int v = 0; v < kVectors; ++v) {
            const Floats updated = hn::MulAdd(hn::Set(kF32, token.key[i]), delta[v], hn::Mul(state[i][v], decay));
            state[i][v] = updated;
            output[v] = hn::MulAdd(updated, hn::Set(kF32, token.query[i]), output[v]);
            next[v] = hn::MulAdd(updated, hn::Set(kF32, token.next_key[i]), next[v]);
        }
    }
    const Floats scale = hn::Set(kF32, 1 / std::sqrt(static_cast<float>(size)));
    for (int v = 0; v < kVectors; ++v) hn::StoreU(hn::Mul(output[v], scale), kF32, token.output + v * kLanes);
    return next;
}

void run_strip(const ggml_tensor& op, int64_t sequence, int64_t head, int64_t column, const std::vector<Tap>& taps) {
    const auto [size, heads, tokens, sequences] = op.src[2]->ne;
    const auto input = [&](int source, int64_t token) {
        const ggml_tensor& tensor = *op.src[source];
        return row_of<const float>(tensor, head % tensor.ne[1], token, sequence / (sequences / tensor.ne[3]));
    };
    thread_local Scratch<float> memory;
    float* strip = memory.reserve(size * kStrip);
    auto* state = reinterpret_cast<Strip*>(strip);
    float* in_place = state_in_place(op) != nullptr ? state_in_place(op) + sequence * heads * size * size : nullptr;
    const float* old_strip = (in_place != nullptr ? in_place : row_of<const float>(*op.src[5], 0, 0, sequence)) +
                             (head * size + column) * size;
    transpose(old_strip, size, kStrip, size, strip, kStrip);
    const auto save = [&](float* states) HWY_ATTR {
        transpose(strip, kStrip, size, kStrip, states + (head * size + column) * size, size);
    };

    auto* outputs = static_cast<float*>(op.data);
    auto tap = taps.begin();
    Strip recalled = recall(state, size, input(1, 0), old_strip + kStrip * size);
    for (int64_t t = 0; t < tokens; ++t) {
        const int64_t soon = std::min(t + 3, tokens - 1);
        for (const int source : {0, 1})
            prefetch(reinterpret_cast<const std::byte*>(input(source, soon)), size * int64_t{sizeof(float)});
        prefetch(reinterpret_cast<const std::byte*>(input(2, soon) + column), kStrip * sizeof(float));
        const Token token = {input(0, t),
                             input(1, t),
                             input(1, std::min(t + 1, tokens - 1)),
                             input(2, t) + column,
                             std::exp(*input(3, t)),
                             *input(4, t),
                             outputs + ((sequence * tokens + t) * heads + head) * size + column};
        recalled = advance(state, size, token, recalled);

        // The outputs are followed by the last few states, newest first.
        const int64_t age = tokens - 1 - t;
        if (age < op.op_params[0]) {
            save(in_place != nullptr
                     ? in_place
                     : outputs + (tokens * sequences + (age * sequences + sequence) * size) * heads * size);
        }
        if (tap != taps.end() && tap->tokens == t + 1) save(reinterpret_cast<float*>(tap++->snapshot));
    }
}

void run_delta_net(ggml_tensor& op, const Worker& worker) {
    const auto [size, heads, tokens, sequences] = op.src[2]->ne;
    const std::vector<Tap> taps = sequences == 1 ? taps_of(*op.src[5]) : std::vector<Tap>();
    const int64_t strips = size / kStrip;
    const Range jobs = worker.share_of(sequences * heads * strips);
    for (int64_t job = jobs.begin; job < jobs.end; ++job) {
        run_strip(op, job / strips / heads, job / strips % heads, job % strips * kStrip, taps);
    }
}

}  // namespace
}  // namespace reprise::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::kernels {

// ggml's version, which is slower but invariant too, keeps odd sizes and the variant with a gate for each row.
constexpr Operator kDeltaNet = {
    [](const ggml_tensor& op) { return op.src[2]->ne[0] % 64 == 0 && op.src[3]->ne[0] == 1; },
    [](ggml_tensor& op, const Worker& worker) { REPRISE_DISPATCH(run_delta_net)(op, worker); },
};

}  // namespace reprise::kernels
#endif
