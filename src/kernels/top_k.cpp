// TOP_K, with ties broken by a rule. A sparse-attention indexer scores many keys alike, and ggml's choice among them
// depends on which cells they are in and on how many there are.
#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/annotations.h"
#include "kernels/operator.h"

namespace reprise::kernels {
namespace {

// The order of the cached keys that the columns are scores for, if that is what they are.
const KeyOrder* order_of_columns(const ggml_tensor& scores) {
    for (const ggml_tensor* step = &scores; step != nullptr; step = step->src[0]) {
        if (step->op != GGML_OP_MUL_MAT && step->op != GGML_OP_LIGHTNING_INDEXER) continue;
        return step->ne[0] == scores.ne[0] ? key_order_of(*step->src[step->op == GGML_OP_MUL_MAT ? 0 : 1]) : nullptr;
    }
    return nullptr;
}

void run(ggml_tensor& op, const Worker& worker) {
    const ggml_tensor& input = *op.src[0];
    const KeyOrder* order = order_of_columns(input);
    const auto rank = [&](int32_t column) {
        return std::pair(order != nullptr ? order->place_of(column).index : 0, column);
    };
    std::vector<int32_t> columns(input.ne[0]);
    const Range rows = worker.share_of(ggml_nrows(&op));
    for (int64_t row = rows.begin; row < rows.end; ++row) {
        const auto* scores = row_of<const float>(input, row);
        std::iota(columns.begin(), columns.end(), 0);
        std::partial_sort(columns.begin(), columns.begin() + op.ne[0], columns.end(), [&](int32_t a, int32_t b) {
            return scores[a] != scores[b] ? scores[a] > scores[b] : rank(a) < rank(b);
        });
        std::copy_n(columns.begin(), op.ne[0], row_of<int32_t>(op, row));
    }
}

}  // namespace

constexpr Operator kTopK = {[](const ggml_tensor& op) { return op.src[0]->type == GGML_TYPE_F32; }, run};

}  // namespace reprise::kernels
