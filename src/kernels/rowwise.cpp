// Operators on single rows of floats, for which ggml has only scalar code or the baseline's vectors. An element's
// result does not depend on its lane, nor on whether it falls in a row's last, partial vector.
#include <cmath>

#include "kernels/isa.h"
#include "kernels/operator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rowwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::kernels::HWY_NAMESPACE {
namespace {

// Calls body(out, first, second) for this worker's rows. The second input is broadcast, or stands for the first.
template <class Body>
HWY_INLINE void for_each_row(const ggml_tensor& op, const Worker& worker, const Body& body) {
    const ggml_tensor& second = op.src[1] != nullptr ? *op.src[1] : *op.src[0];
    // Splitting a few thousand elements costs more in moved cache lines than it saves.
    const Range rows = worker.share_of(ggml_nrows(&op), ceil_div(4096, op.ne[0]));
    for (int64_t row = rows.begin; row < rows.end;) {
        const int64_t i2 = row / op.ne[1] % op.ne[2];
        const int64_t i3 = row / op.ne[1] / op.ne[2];
        for (int64_t i1 = row % op.ne[1]; i1 < op.ne[1] && row < rows.end; ++i1, ++row) {
            body(row_of<float>(op, i1, i2, i3), row_of<const float>(*op.src[0], i1, i2, i3),
                 row_of<const float>(second, second.ne[1] == 1 ? 0 : i1 % second.ne[1], i2 % second.ne[2],
                                     i3 % second.ne[3]));
        }
    }
}

template <class Function>
HWY_INLINE void map(const ggml_tensor& op, const Worker& worker, const Function& function) {
    for_each_row(op, worker, [&](float* out, const float* first, const float* second) HWY_ATTR {
        for_each_vector(op.ne[0], [&](int64_t i, int64_t n) REPRISE_INLINE_LAMBDA {
            store_floats(function(load_floats(first + i, n), load_floats(second + i, n)), out + i, n);
        });
    });
}

// x / (1 + e^-y)
HWY_INLINE Floats gated(Floats x, Floats y) {
    const Floats bounded = hn::Min(hn::Neg(y), hn::Set(kF32, 88));
    return hn::Div(x, hn::Add(hn::Set(kF32, 1), hn::Exp(kF32, bounded)));
}

// With the usual tanh approximation, which is x * sigmoid(2u) for tanh(u).
HWY_INLINE Floats gelu(Floats x) {
    constexpr float kTwiceRootOfTwoOverPi = 1.5957691216F;
    const Floats cubic = hn::MulAdd(hn::Mul(x, x), hn::Set(kF32, 0.044715F), hn::Set(kF32, 1));
    return gated(x, hn::Mul(hn::Mul(x, hn::Set(kF32, kTwiceRootOfTwoOverPi)), cubic));
}

void normalise(const ggml_tensor& op, const Worker& worker) {
    for_each_row(op, worker, [&](float* out, const float* in, const float*) HWY_ATTR {
        Floats squares = hn::Zero(kF32);
        for_each_vector(op.ne[0], [&](int64_t i, int64_t n) HWY_ATTR {
            squares = hn::MulAdd(load_floats(in + i, n), load_floats(in + i, n), squares);
        });
        const float mean = hn::ReduceSum(kF32, squares) / static_cast<float>(op.ne[0]);
        const Floats scale = hn::Set(kF32, 1 / std::sqrt(mean + float_param(op, 0)));
        for_each_vector(op.ne[0], [&](int64_t i, int64_t n)
                                      HWY_ATTR { store_floats(hn::Mul(load_floats(in + i, n), scale), out + i, n); });
    });
}

void run_rowwise(ggml_tensor& op, const Worker& worker) {
    if (op.op == GGML_OP_RMS_NORM) {
        normalise(op, worker);
    } else if (op.op == GGML_OP_ADD) {
        map(op, worker, [](Floats a, Floats b) HWY_ATTR { return hn::Add(a, b); });
    } else if (op.op == GGML_OP_MUL) {
        map(op, worker, [](Floats a, Floats b) HWY_ATTR { return hn::Mul(a, b); });
    } else if (op.op == GGML_OP_GLU && ggml_get_glu_op(&op) == GGML_GLU_OP_GEGLU) {
        map(op, worker, [](Floats gate, Floats up) HWY_ATTR { return hn::Mul(gelu(gate), up); });
    } else if (op.op == GGML_OP_GLU) {
        map(op, worker, [](Floats gate, Floats up) HWY_ATTR { return hn::Mul(gated(gate, gate), up); });
    } else if (ggml_get_unary_op(&op) == GGML_UNARY_OP_SILU) {
        map(op, worker, [](Floats x, Floats) HWY_ATTR { return gated(x, x); });
    } else {
        map(op, worker, [](Floats x, Floats) HWY_ATTR { return gated(hn::Set(kF32, 1), x); });
    }
}

}  // namespace
}  // namespace reprise::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::kernels {
namespace {

bool is_covered(const ggml_tensor& op) {
    switch (op.op) {
        case GGML_OP_RMS_NORM:
        case GGML_OP_ADD:
        case GGML_OP_MUL: return true;
        case GGML_OP_GLU:
            return (ggml_get_glu_op(&op) == GGML_GLU_OP_SWIGLU || ggml_get_glu_op(&op) == GGML_GLU_OP_GEGLU) &&
                   op.src[1] != nullptr;
        case GGML_OP_UNARY:
            return ggml_get_unary_op(&op) == GGML_UNARY_OP_SILU || ggml_get_unary_op(&op) == GGML_UNARY_OP_SIGMOID;
        default: return false;
    }
}

bool accepts(const ggml_tensor& op) {
    const auto has_float_rows = [&](const ggml_tensor* tensor) {
        return tensor == nullptr ||
               (tensor->type == GGML_TYPE_F32 && tensor->nb[0] == sizeof(float) && tensor->ne[0] == op.ne[0]);
    };
    return is_covered(op) && has_float_rows(&op) && has_float_rows(op.src[0]) && has_float_rows(op.src[1]);
}

}  // namespace

constexpr Operator kRowwise = {
    accepts, [](ggml_tensor& op, const Worker& worker) { REPRISE_DISPATCH(run_rowwise)(op, worker); }};

}  // namespace reprise::kernels
#endif
