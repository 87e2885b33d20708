// Products for the weight types that have no kernel of their own: ggml's dot product, one output at a time.
#include <ggml-cpu.h>

#include "kernels/matmul_kernel.h"

namespace reprise::kernels {
namespace {

ggml_type input_type(ggml_type weights) { return ggml_get_type_traits_cpu(weights)->vec_dot_type; }

InputLayout layout(ggml_type type, int64_t depth) {
    return {1, round_up(static_cast<int64_t>(ggml_row_size(input_type(type), depth)), kCacheLine)};
}

void prepare(ggml_type type, std::span<const float> column, std::byte* input, size_t) {
    ggml_get_type_traits_cpu(input_type(type))->from_float(column.data(), input, std::ssize(column));
}

void multiply(const Product& product) {
    constexpr int64_t kRowsInCache = 16;
    const ggml_vec_dot_t dot = ggml_get_type_traits_cpu(product.type)->vec_dot;
    for (int64_t first = product.rows.begin; first < product.rows.end; first += kRowsInCache) {
        for (const Column& column : product.columns) {
            for (int64_t row = first; row < std::min(first + kRowsInCache, product.rows.end); ++row) {
                dot(static_cast<int>(product.depth), column.output + row, 0, product.weights + row * product.row_stride,
                    0, column.input, 0, 1);
            }
        }
    }
}

}  // namespace

const MatmulKernel* dot_product_kernel(ggml_type type) {
    static constexpr MatmulKernel kernel = {layout, prepare, multiply};
    return ggml_get_type_traits_cpu(type)->vec_dot != nullptr ? &kernel : nullptr;
}

}  // namespace reprise::kernels
