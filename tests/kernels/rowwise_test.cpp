#include <functional>
#include <numbers>

#include "kernels/graph.h"

namespace reprise::kernels {
namespace {

class Rowwise : public KernelTest {
protected:
    static constexpr int64_t kWidth = 1003;

    // `function` gets an element of `a`, and the element of `other` that is broadcast to it.
    void expect(ggml_tensor* op, const ggml_tensor* other, const std::function<double(double, double)>& function) {
        const std::vector<float> first = floats(a), second = floats(other);
        std::vector<double> reference(first.size());
        for (size_t i = 0; i < first.size(); ++i) reference[i] = function(first[i], second[i % second.size()]);
        EXPECT_TRUE(near(compute(op, 3), reference, 1e-6)) << ggml_op_desc(op);
    }

    ggml_tensor* a = noise(GGML_TYPE_F32, {kWidth, 5, 3}, 4);
    ggml_tensor* b = noise(GGML_TYPE_F32, {kWidth, 5, 3});
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

TEST_P(Rowwise, ArithmeticBroadcastsItsSecondInput) {
    for (ggml_tensor* other : {b, noise(GGML_TYPE_F32, {kWidth}), noise(GGML_TYPE_F32, {kWidth, 5})}) {
        expect(ggml_add(context, a, other), other, std::plus());
        expect(ggml_mul(context, a, other), other, std::multiplies());
    }
}

TEST_P(Rowwise, ActivationsMatchDoublePrecision) {
    static_cast<float*>(a->data)[0] = -1e30F;
    expect(ggml_sigmoid(context, a), a, [](double x, double) { return sigmoid(x); });
    static_cast<float*>(a->data)[0] = -200;
    expect(ggml_silu(context, a), a, [](double x, double) { return x * sigmoid(x); });
    expect(ggml_swiglu_split(context, a, b), b, [](double x, double y) { return x * sigmoid(x) * y; });
    expect(ggml_geglu_split(context, a, b), b, [](double x, double y) {
        return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) * y;
    });
}

TEST_P(Rowwise, NormsMatchDoublePrecision) {
    const std::vector<float> values = floats(a);
    std::vector<double> reference;
    for (int64_t row = 0; row < ggml_nrows(a); ++row) {
        double squares = 0;
        for (const double x : std::span(values).subspan(row * kWidth, kWidth)) squares += x * x;
        for (const double x : std::span(values).subspan(row * kWidth, kWidth))
            reference.push_back(x / std::sqrt(squares / kWidth + 0.5));
    }
    EXPECT_TRUE(near(compute(ggml_rms_norm(context, a, 0.5F)), reference, 1e-6));
}

FOR_EACH_ISA(Rowwise);

}  // namespace
}  // namespace reprise::kernels
