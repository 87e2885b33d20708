#include "kernels/graph.h"

namespace reprise::kernels {
namespace {

constexpr ggml_type kOwnTypes[] = {
    GGML_TYPE_Q2_K,  GGML_TYPE_Q3_K,    GGML_TYPE_Q4_K,  GGML_TYPE_Q5_K,   GGML_TYPE_Q6_K,    GGML_TYPE_IQ4_XS,
    GGML_TYPE_Q4_0,  GGML_TYPE_Q5_0,    GGML_TYPE_Q8_0,  GGML_TYPE_IQ4_NL, GGML_TYPE_MXFP4,   GGML_TYPE_F16,
    GGML_TYPE_BF16,  GGML_TYPE_F32,     GGML_TYPE_IQ1_S, GGML_TYPE_IQ1_M,  GGML_TYPE_IQ2_XXS, GGML_TYPE_IQ2_XS,
    GGML_TYPE_IQ2_S, GGML_TYPE_IQ3_XXS, GGML_TYPE_IQ3_S,
};

bool is_grid(ggml_type type) {
    return std::string_view(ggml_type_name(type)).starts_with("iq") && type != GGML_TYPE_IQ4_NL &&
           type != GGML_TYPE_IQ4_XS;
}

class Matmul : public KernelTest {
protected:
    // Not a multiple of any tile or chunk, where the type allows that.
    static int64_t odd_depth(ggml_type type) {
        return ggml_blck_size(type) == 256 ? 768 : ggml_blck_size(type) == 32 ? 608 : 301;
    }

    // Quantising to a grid is slow, so those blocks are random bytes under a sane d.
    ggml_tensor* weights_of(ggml_type type, int64_t depth, int64_t rows) {
        if (!is_grid(type)) return noise(type, {depth, rows});
        ggml_tensor* weights = tensor(type, {depth, rows});
        const std::span bytes(static_cast<uint8_t*>(weights->data), ggml_nbytes(weights));
        for (uint8_t& byte : bytes) byte = random();
        const size_t size = ggml_type_size(type);
        for (size_t block = 0; block < bytes.size(); block += size) {
            uint8_t& top = bytes[block + (type == GGML_TYPE_IQ1_M ? size - 1 : 1)];
            top = (top & 0x8f) | 0x20;
        }
        return weights;
    }

    // Activations that 8 bits hold exactly, so that only the kernel's own error is left.
    ggml_tensor* exact_inputs(const Shape& shape) {
        ggml_tensor* inputs = tensor(GGML_TYPE_F32, shape);
        std::vector<float> values(ggml_nelements(inputs));
        for (size_t i = 0; i < values.size(); ++i) {
            const int code = i % shape[0] % 32 == 5 ? 127 : std::uniform_int_distribution(-127, 127)(random);
            values[i] = std::ldexp(static_cast<float>(code), -static_cast<int>(i % shape[0] / 256 + i / shape[0] % 3));
        }
        fill(inputs, values);
        return inputs;
    }

    static void add_products(std::span<const float> weights, std::span<const float> input,
                             std::vector<double>& results) {
        for (size_t row = 0; row < weights.size() / input.size(); ++row) {
            double& sum = results.emplace_back();
            for (size_t k = 0; k < input.size(); ++k)
                sum += static_cast<double>(weights[row * input.size() + k]) * input[k];
        }
    }

    void expect_reference(ggml_tensor* weights, ggml_tensor* inputs, double tolerance = 2e-5) {
        const std::vector<float> w = floats(weights), x = floats(inputs);
        std::vector<double> reference;
        for (int64_t column = 0; column < inputs->ne[1]; ++column) {
            add_products(w, std::span(x).subspan(column * inputs->ne[0], inputs->ne[0]), reference);
        }
        EXPECT_TRUE(near(compute(ggml_mul_mat(context, weights, inputs)), reference, tolerance))
            << ggml_type_name(weights->type) << ", " << weights->ne[1] << " rows, " << inputs->ne[1] << " columns";
    }
};

TEST_P(Matmul, MatchesDoublePrecisionOnOddShapes) {
    for (const ggml_type type : kOwnTypes) {
        for (const auto& [rows, columns] : {std::pair(1, 1), {37, 2}, {70, 3}, {33, 4}, {5, 5}, {67, 13}}) {
            expect_reference(weights_of(type, odd_depth(type), rows), exact_inputs({odd_depth(type), columns}));
        }
    }
}

TEST_P(Matmul, TheLargestCodesDoNotSaturate) {
    for (const ggml_type type : kOwnTypes) {
        if (is_grid(type)) continue;
        for (const float sign : {1.0F, -1.0F}) {
            ggml_tensor* weights = tensor(type, {256, 2});
            std::vector<float> values(512, 1);
            std::fill_n(values.begin(), 256, -1);
            for (size_t i = 0; i < values.size(); i += 16) values[i] = 0;  // so that the rest take the top code
            fill(weights, values);
            ggml_tensor* inputs = tensor(GGML_TYPE_F32, {256, 7});
            fill(inputs, std::vector<float>(size_t{256} * 7, 127 * sign));
            expect_reference(weights, inputs);
        }
    }
}

TEST_P(Matmul, RoundsActivationsToEightBitsAtWorst) {
    for (const ggml_type type : {GGML_TYPE_Q4_K, GGML_TYPE_Q8_0, GGML_TYPE_Q5_1, GGML_TYPE_TQ2_0}) {
        expect_reference(noise(type, {512, 40}), noise(GGML_TYPE_F32, {512, 9}), 0.02);
    }
}

TEST_P(Matmul, ATokensResultDoesNotDependOnItsBatchOrTheThreads) {
    constexpr int64_t kRows = 45, kColumns = 270;
    std::vector<ggml_type> types(std::begin(kOwnTypes), std::end(kOwnTypes));
    types.push_back(GGML_TYPE_Q5_1);
    for (const ggml_type type : types) {
        ggml_tensor* weights = weights_of(type, odd_depth(type), kRows);
        ggml_tensor* inputs = noise(GGML_TYPE_F32, {odd_depth(type), kColumns});
        const std::vector<float> whole = compute(ggml_mul_mat(context, weights, inputs), 1);
        for (const auto& [count, threads] : {std::pair(1, 3), {2, 1}, {3, 2}, {4, 1}, {5, 2}, {16, 1}, {101, 5}}) {
            ggml_tensor* some = ggml_view_2d(context, inputs, inputs->ne[0], count, inputs->nb[1], 7 * inputs->nb[1]);
            EXPECT_TRUE(same_bits(compute(ggml_mul_mat(context, weights, some), threads),
                                  std::span(whole).subspan(7 * kRows, count * kRows)))
                << ggml_type_name(type) << ", " << count << " columns";
        }
    }
}

TEST_P(Matmul, BroadcastsWeightsOverHeads) {
    ggml_tensor* weights = noise(GGML_TYPE_F16, {40, 9, 2});
    ggml_tensor* inputs = noise(GGML_TYPE_F32, {40, 3, 6, 2});
    const std::vector<float> w = floats(weights), x = floats(inputs);
    std::vector<double> reference;
    for (size_t column = 0; column < 36; ++column) {
        add_products(std::span(w).subspan(column / 3 % 6 / 3 * 360, 360), std::span(x).subspan(column * 40, 40),
                     reference);
    }
    EXPECT_TRUE(near(compute(ggml_mul_mat(context, weights, inputs), 3), reference));
}

TEST_P(Matmul, AnExpertGivesWhatItsOwnProductWould) {
    constexpr int64_t kDepth = 256, kRows = 35, kExperts = 7, kUsed = 3, kTokens = 19;
    for (const int64_t inputs_for_token : {int64_t{1}, kUsed}) {
        ggml_tensor* experts = noise(GGML_TYPE_Q4_K, {kDepth, kRows, kExperts});
        ggml_tensor* inputs = noise(GGML_TYPE_F32, {kDepth, inputs_for_token, kTokens});
        ggml_tensor* ids = tensor(GGML_TYPE_I32, {kUsed, kTokens});
        const std::span chosen(static_cast<int32_t*>(ids->data), kUsed * kTokens);
        for (int32_t& expert : chosen) expert = std::uniform_int_distribution<int32_t>(1, kExperts - 1)(random);

        const std::vector<float> mixed = compute(ggml_mul_mat_id(context, experts, inputs, ids), 3);
        for (int64_t i = 0; i < kUsed * kTokens; ++i) {
            ggml_tensor* expert =
                ggml_view_2d(context, experts, kDepth, kRows, experts->nb[1], chosen[i] * experts->nb[2]);
            ggml_tensor* input =
                ggml_view_1d(context, inputs, kDepth, i / kUsed * inputs->nb[2] + i % inputs_for_token * inputs->nb[1]);
            ASSERT_TRUE(same_bits(compute(ggml_mul_mat(context, expert, input), 1),
                                  std::span(mixed).subspan(i * kRows, kRows)));
        }
    }
}

TEST_P(Matmul, SharesSmallAndLargeProductsAmongSixtyFourThreads) {
    for (const auto& [rows, columns] : {std::pair(16, 200), {2100, 1}}) {
        ggml_tensor* product =
            ggml_mul_mat(context, noise(GGML_TYPE_Q4_0, {64, rows}), noise(GGML_TYPE_F32, {64, columns}));
        const std::vector<float> alone = compute(product, 1);
        std::memset(product->data, 0, ggml_nbytes(product));
        EXPECT_TRUE(same_bits(compute(product, 64), alone));
    }
}

FOR_EACH_ISA(Matmul);

}  // namespace
}  // namespace reprise::kernels
