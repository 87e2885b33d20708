// The gather's `extra` is the CPY that ends its update. The gather decides for all three, since its list of rows may be
// overwritten once it has run, and leaves its answer in the delta net's `extra`.
#include "kernels/state_update.h"

#include <cstring>

#include "kernels/operator.h"

namespace reprise::kernels {
namespace {

bool is_gather(const ggml_tensor& op) {
    constexpr int64_t kLongRow = 4096;
    return op.op == GGML_OP_GET_ROWS && op.src[0]->type == GGML_TYPE_F32 && op.type == GGML_TYPE_F32 &&
           op.ne[0] >= kLongRow && ggml_is_matrix(op.src[0]) && ggml_is_vector(op.src[1]) &&
           ggml_is_contiguous(op.src[1]);
}

// The gather at the start of the update that `op` ends, if it ends one.
const ggml_tensor* gather_before(const ggml_tensor& op) {
    if (op.op != GGML_OP_CPY) return nullptr;
    const ggml_tensor& delta_net = owner_of(*op.src[0]);
    if (delta_net.op != GGML_OP_GATED_DELTA_NET || !kDeltaNet.accepts(delta_net) || delta_net.op_params[0] != 1)
        return nullptr;
    const ggml_tensor& gather = owner_of(*delta_net.src[5]);
    const bool is_whole_state =
        ggml_nelements(&op) == ggml_nelements(delta_net.src[5]) && ggml_is_contiguous(op.src[0]);
    return is_gather(gather) && is_whole_state && ggml_is_contiguous(&op) && &owner_of(*gather.src[0]) == &owner_of(op)
               ? &gather
               : nullptr;
}

const float* source_row(const ggml_tensor& gather, int64_t row) {
    const int32_t source = row_of<const int32_t>(*gather.src[1], 0)[row];
    GGML_ASSERT(source >= 0 && source < gather.src[0]->ne[1]);
    return row_of<const float>(*gather.src[0], source);
}

bool goes_back_where_it_came_from(const ggml_tensor& gather, const ggml_tensor& put_back) {
    if (ggml_nelements(&gather) != ggml_nelements(&put_back)) return false;  // other sequences' states move too
    for (int64_t row = 0; row < gather.ne[1]; ++row) {
        if (source_row(gather, row) != row_of<const float>(put_back, 0) + row * gather.ne[0]) return false;
    }
    return true;
}

// ggml would copy a row on one thread. Here each copies the part that it goes on to use.
template <class RowOf>
void copy_rows(float* to, int64_t rows, int64_t width, const Worker& worker, const RowOf& row_of) {
    const Range share = worker.share_of(rows * width, kCacheLine);
    for (int64_t next = share.begin; next < share.end;) {
        const int64_t count = std::min(width - next % width, share.end - next);
        std::memcpy(to + next, row_of(next / width) + next % width, count * sizeof(float));
        next += count;
    }
}

void gather(ggml_tensor& op, const Worker& worker) {
    if (const auto* put_back = static_cast<const ggml_tensor*>(op.extra)) {
        const bool in_place = goes_back_where_it_came_from(op, *put_back);
        if (worker.index() == 0) put_back->src[0]->view_src->extra = in_place ? put_back->data : nullptr;
        if (in_place) return;
    }
    copy_rows(row_of<float>(op, 0), op.ne[1], op.ne[0], worker, [&](int64_t row) { return source_row(op, row); });
}

void put_back(ggml_tensor& op, const Worker& worker) {
    if (state_in_place(owner_of(*op.src[0])) != nullptr) return;
    copy_rows(row_of<float>(op, 0), 1, ggml_nelements(&op), worker,
              [&](int64_t) { return row_of<const float>(*op.src[0], 0); });
}

}  // namespace

void link_state_update(const ggml_tensor& node) {
    if (const ggml_tensor* start = gather_before(node))
        const_cast<ggml_tensor*>(start)->extra = const_cast<ggml_tensor*>(&node);
}

float* state_in_place(const ggml_tensor& delta_net) { return static_cast<float*>(delta_net.extra); }

constexpr Operator kStateGather = {is_gather, gather};
constexpr Operator kStatePutBack = {[](const ggml_tensor& op) { return gather_before(op) != nullptr; }, put_back};

}  // namespace reprise::kernels
