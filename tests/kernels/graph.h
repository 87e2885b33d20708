// Small ggml graphs for the kernels' tests.
#pragma once

#include <ggml-cpu.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <span>
#include <vector>

#include "kernels/isa.h"
#include "kernels/kernels.h"

namespace reprise::kernels {

using Shape = std::vector<int64_t>;

// A test that runs once for each instruction set, with a context to build its graphs in.
class KernelTest : public testing::TestWithParam<Isa> {
protected:
    KernelTest() {
        install();
        set_active_isa(GetParam());
    }

    ~KernelTest() override {
        ggml_free(context);
        set_active_isa(before_);
    }

    ggml_tensor* tensor(ggml_type type, Shape shape) const {
        return ggml_new_tensor(context, type, static_cast<int>(shape.size()), shape.data());
    }

    void fill(ggml_tensor* target, const std::vector<float>& values) const {
        const std::vector<float> importance(target->ne[0], 1);
        ggml_quantize_chunk(target->type, values.data(), target->data, 0, ggml_nrows(target), target->ne[0],
                            importance.data());
    }

    ggml_tensor* noise(ggml_type type, const Shape& shape, float spread = 1) {
        ggml_tensor* result = tensor(type, shape);
        std::vector<float> values(ggml_nelements(result));
        for (float& value : values) value = std::normal_distribution<float>(0, spread)(random);
        fill(result, values);
        return result;
    }

    static std::vector<float> floats(const ggml_tensor* source) {
        std::vector<float> values(ggml_nelements(source));
        if (source->type == GGML_TYPE_F32) {
            std::memcpy(values.data(), source->data, ggml_nbytes(source));
        } else {
            ggml_get_type_traits(source->type)->to_float(source->data, values.data(), std::ssize(values));
        }
        return values;
    }

    void run(ggml_tensor* result, int threads) const {
        ggml_cgraph* graph = ggml_new_graph_custom(context, 32, false);
        ggml_build_forward_expand(graph, result);
        ggml_cplan plan = ggml_graph_plan(graph, threads, nullptr);
        std::vector<uint8_t> work(plan.work_size);
        plan.work_data = work.data();
        EXPECT_EQ(ggml_graph_compute(graph, &plan), GGML_STATUS_SUCCESS);
    }

    std::vector<float> compute(ggml_tensor* result, int threads = 2) const {
        run(result, threads);
        return floats(result);
    }

    ggml_context* context = ggml_init({size_t{512} << 20, nullptr, false});
    std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed): tests repeat

private:
    Isa before_ = active_isa();
};

#define FOR_EACH_ISA(Suite)                                                \
    INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(available_isas()), \
                             [](const auto& isa) { return std::string(name_of(isa.param)); })

inline testing::AssertionResult same_bits(std::span<const float> a, std::span<const float> b) {
    if (std::ranges::equal(std::as_bytes(a), std::as_bytes(b))) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "they differ from element " << std::ranges::mismatch(a, b).in1 - a.begin();
}

// For results that the reference computes in double precision, to within what single precision can hold.
inline testing::AssertionResult near(std::span<const float> values, std::span<const double> reference,
                                     double tolerance = 2e-5) {
    if (values.size() != reference.size()) return testing::AssertionFailure() << "the sizes differ";
    double largest = 0;
    for (const double value : reference) largest = std::max(largest, std::abs(value));
    for (size_t i = 0; i < values.size(); ++i) {
        if (std::abs(values[i] - reference[i]) <= tolerance * largest) continue;
        return testing::AssertionFailure() << "element " << i << " is " << values[i] << ", not " << reference[i];
    }
    return testing::AssertionSuccess();
}

}  // namespace reprise::kernels
