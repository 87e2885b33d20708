// The arithmetic of a matrix product for one weight type, apart from how the work is shared among threads.
// Kernels are stateless singletons, safe to call from any thread.
#pragma once

#include <ggml.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/operator.h"

namespace reprise::kernels {

// Row ranges that start at multiples of this waste no lanes.
constexpr int64_t kRowGrain = 32;

// One token's part in a product.
struct Column {
    const std::byte* input;  // the first chunk of its prepared activations
    float* output;           // [rows]
};

struct Product {
    ggml_type type;
    const std::byte* weights;  // [rows][depth]
    size_t row_stride;
    int64_t depth;
    Range rows;                  // the part to compute
    const std::byte* next_rows;  // that this thread will probably be given next, to fetch meanwhile
    std::span<const Column> columns;
    size_t chunk_stride;  // between the chunks of one column
};

// A prepared column is cut into chunks along its depth, and the same chunk of all columns is kept together.
struct InputLayout {
    int64_t chunks;
    int64_t chunk_bytes;
};

struct MatmulKernel {
    InputLayout (*layout)(ggml_type type, int64_t depth);
    void (*prepare)(ggml_type type, std::span<const float> column, std::byte* input, size_t chunk_stride);
    void (*multiply)(const Product& product);
};

// Each is null for a type that it does not cover.
const MatmulKernel* quantised_kernel(ggml_type type);
const MatmulKernel* float_kernel(ggml_type type);
const MatmulKernel* dot_product_kernel(ggml_type type);

}  // namespace reprise::kernels
