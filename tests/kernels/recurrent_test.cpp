#include "kernels/graph.h"

namespace reprise::kernels {
namespace {

class Recurrent : public KernelTest {
protected:
    // As llama.cpp reads a state: gathered from a row of its memory, here one with a tap on it.
    ggml_tensor* gathered(ggml_tensor* memory, const Shape& shape) {
        annotate(*memory, point);
        ggml_tensor* row = tensor(GGML_TYPE_I32, {1});
        *static_cast<int32_t*>(row->data) = 0;
        return ggml_reshape_4d(context, ggml_get_rows(context, memory, row), shape[0], shape[1], shape[2], 1);
    }

    ggml_tensor* tokens_of(ggml_tensor* all, int64_t first, int64_t count) const {
        return ggml_view_3d(context, all, all->ne[0], all->ne[1], count, all->nb[1], all->nb[2], first * all->nb[2]);
    }

    std::vector<Tap> taps;
    TapPoint point = {&taps, 0};
};

class DeltaNet : public Recurrent {
protected:
    static constexpr int64_t kSize = 128, kHeads = 4, kKeyHeads = 2, kTokens = 13;
    static constexpr int64_t kOutput = kSize * kHeads, kState = kSize * kOutput;

    // The outputs, then `kept` states.
    std::vector<float> run(int64_t first, int64_t count, std::span<const float> state, int threads, int64_t kept = 1) {
        ggml_tensor* memory = tensor(GGML_TYPE_F32, {kState});
        fill(memory, {state.begin(), state.end()});
        const auto part = [&](ggml_tensor* all) { return tokens_of(all, first, count); };
        return compute(ggml_gated_delta_net(context, part(q), part(k), part(v), part(gate), part(beta),
                                            gathered(memory, {kSize, kSize, kHeads}), kept),
                       threads);
    }

    ggml_tensor* q = noise(GGML_TYPE_F32, {kSize, kKeyHeads, kTokens}, 0.1F);
    ggml_tensor* k = noise(GGML_TYPE_F32, {kSize, kKeyHeads, kTokens}, 0.1F);
    ggml_tensor* v = noise(GGML_TYPE_F32, {kSize, kHeads, kTokens});
    ggml_tensor* gate = noise(GGML_TYPE_F32, {1, kHeads, kTokens}, 0.1F);
    ggml_tensor* beta = noise(GGML_TYPE_F32, {1, kHeads, kTokens}, 0.5F);
    std::vector<float> initial = floats(noise(GGML_TYPE_F32, {kState}));
};

TEST_P(DeltaNet, MatchesDoublePrecision) {
    const std::vector<float> qs = floats(q), ks = floats(k), vs = floats(v), gates = floats(gate), betas = floats(beta);
    std::vector<double> state(initial.begin(), initial.end());
    std::vector<double> reference;
    for (int64_t step = 0; step < kTokens * kHeads; ++step) {
        const int64_t key_at = (step / kHeads * kKeyHeads + step % kKeyHeads) * kSize;
        for (int64_t j = 0; j < kSize; ++j) {
            const std::span column = std::span(state).subspan((step % kHeads * kSize + j) * kSize, kSize);
            double recalled = 0, output = 0;
            for (int64_t i = 0; i < kSize; ++i) recalled += (column[i] *= std::exp(gates[step])) * ks[key_at + i];
            for (int64_t i = 0; i < kSize; ++i) {
                column[i] += ks[key_at + i] * (vs[step * kSize + j] - recalled) * betas[step];
                output += column[i] * qs[key_at + i];
            }
            reference.push_back(output / std::sqrt(kSize));
        }
    }
    const std::vector<float> result = run(0, kTokens, initial, 2);
    EXPECT_TRUE(near(std::span(result).first(reference.size()), reference));
    EXPECT_TRUE(near(std::span(result).last(kState), state));
}

TEST_P(DeltaNet, ATapAKeptStateAndStoppingThereAllAgree) {
    std::vector<float> tapped(kState);
    taps = {{kTokens - 2, reinterpret_cast<std::byte*>(tapped.data())}};
    const std::vector<float> whole = run(0, kTokens, initial, 1, 3);
    taps.clear();
    const std::vector<float> start = run(0, kTokens - 2, initial, 3);
    const std::vector<float> rest = run(kTokens - 2, 2, tapped, 2);

    EXPECT_TRUE(same_bits(tapped, std::span(start).last(kState)));
    EXPECT_TRUE(same_bits(tapped, std::span(whole).last(kState)));
    EXPECT_TRUE(same_bits(rest, std::span(whole).subspan((kTokens - 2) * kOutput, 2 * kOutput + kState)));
}

class Convolution : public Recurrent {};

TEST_P(Convolution, MatchesDoublePrecisionAndIsTappedForItsWindow) {
    constexpr int64_t kChannels = 147, kWindow = 3;
    for (const int32_t tokens : {1, 2, 38}) {
        ggml_tensor* history = noise(GGML_TYPE_F32, {kWindow * kChannels});
        ggml_tensor* fresh = noise(GGML_TYPE_F32, {kChannels, tokens});
        ggml_tensor* filter = noise(GGML_TYPE_F32, {kWindow + 1, kChannels});
        const std::vector<float> old = floats(history), x = floats(fresh), weights = floats(filter);
        const auto input = [&](int64_t channel, int64_t time) {
            return time < kWindow ? old[channel * kWindow + time] : x[(time - kWindow) * kChannels + channel];
        };
        std::vector<float> tapped(old.size()), window;
        const int32_t tap = (tokens + 1) / 2;
        taps = {{tap, reinterpret_cast<std::byte*>(tapped.data())}};
        std::vector<double> reference(tokens * kChannels);
        for (int64_t c = 0; c < kChannels; ++c) {
            for (int64_t i = 0; i < kWindow; ++i) window.push_back(input(c, tap + i));
            for (int64_t t = 0; t < tokens; ++t) {
                for (int64_t i = 0; i <= kWindow; ++i)
                    reference[t * kChannels + c] +=
                        static_cast<double>(input(c, t + i)) * weights[c * (kWindow + 1) + i];
            }
        }
        ggml_tensor* joined =
            ggml_concat(context, gathered(history, {kWindow, kChannels, 1}), ggml_transpose(context, fresh), 0);
        EXPECT_TRUE(near(compute(ggml_ssm_conv(context, joined, filter), 3), reference));
        EXPECT_TRUE(same_bits(tapped, window));
    }
}

FOR_EACH_ISA(DeltaNet);
FOR_EACH_ISA(Convolution);

}  // namespace
}  // namespace reprise::kernels
