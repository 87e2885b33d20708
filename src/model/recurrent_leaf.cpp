#include "model/recurrent_leaf.h"

#include <llama-batch.h>

#include <cstring>
#include <stdexcept>

namespace reprise::model {
namespace {

constexpr size_t kHeaderBytes = 64;  // keeps the state aligned

void write_header(std::byte* snapshot, llama_pos position) {
    std::memset(snapshot, 0, kHeaderBytes);
    std::memcpy(snapshot, &position, sizeof position);
}

}  // namespace

RecurrentLeaf::RecurrentLeaf(llama_memory_recurrent& memory) : memory_(memory), bytes_(kHeaderBytes) {
    for (const auto* tensors : {&memory.s_l, &memory.r_l, &memory.p_l}) {
        for (ggml_tensor* tensor : *tensors) {
            if (tensor == nullptr || tensor->ne[0] == 0) continue;
            fields_.push_back({tensor, {&taps_, bytes_}});
            bytes_ += tensor->nb[1];
        }
    }
    for (const Field& field : fields_) kernels::annotate(*field.tensor, field.point);
}

void RecurrentLeaf::copy_out(Sequence sequence, std::span<std::byte> snapshot) const {
    const int32_t tail = memory_.cells[sequence].tail;
    const llama_memory_recurrent::mem_cell& cell = memory_.cells.at(tail);
    // Cells are reordered before their contents move, which happens in the next graph.
    const size_t row = cell.src >= 0 ? cell.src : tail;
    write_header(snapshot.data(), cell.pos);
    for (const auto& [tensor, point] : fields_) {
        ggml_backend_tensor_get(tensor, &snapshot[point.offset], row * tensor->nb[1], tensor->nb[1]);
    }
}

void RecurrentLeaf::restore(Sequence sequence, std::span<const std::byte> snapshot) {
    memory_.seq_rm(sequence, -1, -1);
    llama_batch_allocr allocator(1);
    llama_ubatch batch = allocator.ubatch_reserve(1, 1);
    std::memcpy(batch.pos, snapshot.data(), sizeof(llama_pos));
    batch.n_seq_id[0] = 1;
    batch.seq_id[0] = &sequence;
    if (!memory_.find_slot(batch)) throw std::runtime_error("no room in the context for a snapshot");

    const int32_t row = memory_.cells[sequence].tail;
    memory_.cells[row].src = row;
    for (const auto& [tensor, point] : fields_) {
        ggml_backend_tensor_set(tensor, &snapshot[point.offset], row * tensor->nb[1], tensor->nb[1]);
    }
}

void RecurrentLeaf::set_taps(const Positions& positions, size_t length, std::span<const kernels::Tap> taps) {
    taps_.assign(taps.begin(), taps.end());
    for (const kernels::Tap& tap : taps) write_header(tap.snapshot, positions.position_of(length + tap.tokens - 1));
}

}  // namespace reprise::model
