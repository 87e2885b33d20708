// A window is only ever used where a key's index is its position; see Model::can_share_positions().
#include "model/attention_leaf.h"

#include <llama-batch.h>
#include <llama-hparams.h>
#include <llama-io.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace reprise::model {
namespace {

// Learns from state_write() which tensors a cell has rows in, as nothing else lists them all.
class TensorLister final : public llama_io_write_i {
public:
    void write(const void*, size_t) override {}
    void write_tensor(ggml_tensor* tensor, size_t, size_t size) override {
        tensors.push_back(tensor);
        whole_rows &= size == tensor->nb[1];
    }
    size_t n_bytes() override { return 0; }

    std::vector<ggml_tensor*> tensors;
    bool whole_rows = true;
};

// Calls visit(indices) for each cluster of cells, in the order of the cells. A device takes about as long to start a
// transfer as to move some hundreds of rows, and a window that several sequences share is in many small pieces.
template <class Visit>
void for_each_cluster(const std::vector<uint32_t>& cells, const Visit& visit) {
    constexpr uint32_t kMostGap = 256;
    std::vector<size_t> order(cells.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t index) { return cells[index]; });
    for (size_t first = 0, end = 0; first < order.size(); first = end) {
        for (end = first + 1; end < order.size() && cells[order[end]] <= cells[order[end - 1]] + kMostGap;) ++end;
        visit(std::span<const size_t>(order).subspan(first, end - first));
    }
}

void copy_strided(std::byte* to, size_t to_stride, const std::byte* from, size_t from_stride, size_t size,
                  size_t count) {
    for (size_t i = 0; i < count; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, size);
}

bool on_host(const ggml_tensor* tensor) {
    return ggml_backend_buffer_is_host(tensor->view_src != nullptr ? tensor->view_src->buffer : tensor->buffer);
}

}  // namespace

CellOrder::CellOrder(llama_kv_cache& cache, const PositionTable& positions)
    : cells_(cache.get_cells(0)), positions_(positions) {
    for (const uint32_t layer : cache.get_layer_ids())
        kernels::annotate(*cache.get_k_storage(static_cast<int32_t>(layer)), *this);
}

kernels::KeyPlace CellOrder::place_of(int32_t cell) const {
    // A drafter's spare sequence may have the cell too.
    Sequence sequence = 0;
    while (sequence < std::ssize(positions_) && !cells_.seq_has(cell, sequence)) ++sequence;
    if (sequence == std::ssize(positions_)) return {};
    const llama_kv_cell_ext& extras = cells_.ext_get(cell);
    return {sequence, static_cast<int32_t>(positions_[sequence].index_of(cells_.pos_get(cell), extras.y, extras.x))};
}

std::optional<AttentionLeaf> AttentionLeaf::probe(llama_kv_cache& cache, const PositionTable& positions, Window window,
                                                  size_t offset_in_row) {
    if (cache.get_n_stream() != 1) return std::nullopt;
    AttentionLeaf leaf(cache, positions, window, offset_in_row);
    const Cell cell;
    leaf.occupy(0, {&cell, 1});
    TensorLister lister;
    cache.state_write(lister, 0);
    cache.seq_rm(0, -1, -1);
    if (!lister.whole_rows) return std::nullopt;
    for (ggml_tensor* tensor : lister.tensors) {
        leaf.fields_.push_back({tensor, offset_in_row + leaf.bytes_});
        leaf.bytes_ += tensor->nb[1];
    }
    return leaf;
}

// llama.cpp keeps every position between a sequence's least and greatest.
bool AttentionLeaf::holds(Sequence sequence, size_t first) const {
    const llama_pos least = cache_->seq_pos_min(sequence);
    return least >= 0 && static_cast<size_t>(least) <= first;
}

bool AttentionLeaf::about_to_lose(size_t first, size_t length) const {
    return llama_hparams::is_masked_swa(window_.size, window_.type, static_cast<llama_pos>(first),
                                        static_cast<llama_pos>(length));
}

bool AttentionLeaf::can_rewind(Sequence sequence, size_t length) const {
    return holds(sequence, first_needed(length)) &&
           (length == 0 || cache_->seq_pos_max(sequence) >= (*positions_)[sequence].position_of(length - 1));
}

void AttentionLeaf::rewind(Sequence sequence, size_t length) {
    cache_->seq_rm(sequence, (*positions_)[sequence].position_of(length), -1);
}

void AttentionLeaf::copy_out(Sequence sequence, size_t first, size_t count, std::span<std::byte> rows) {
    const size_t stride = rows.size() / count;
    const llama_kv_cells& all = cache_->get_cells(sequence);
    const auto& by_position = all.seq_pos_get(sequence);
    const Positions& positions = (*positions_)[sequence];
    std::vector<uint32_t> cells(count);
    auto next = by_position.lower_bound({positions.position_of(first), 0});
    for (size_t found = 0; found < count; ++next) {
        GGML_ASSERT(next != by_position.end());
        const Cell cell = {next->first, all.ext_get(next->second)};
        const size_t index = positions.index_of(cell.position, cell.extras.y, cell.extras.x);
        if (index < first || index >= first + count) continue;  // another part of the same image
        std::memcpy(&rows[(index - first) * stride + offset_], &cell, sizeof cell);
        cells[index - first] = next->second;
        ++found;
    }
    for_each_cluster(cells, [&](std::span<const size_t> indices) {
        const uint32_t lowest = cells[indices.front()];
        for (const auto& [tensor, offset] : fields_) {
            const size_t size = tensor->nb[1];
            const std::byte* from = window_on(*tensor, lowest, cells[indices.back()] + 1, true).data();
            for (const size_t index : indices)
                std::memcpy(&rows[index * stride + offset], from + (cells[index] - lowest) * size, size);
        }
    });
}

std::span<std::byte> AttentionLeaf::window_on(const ggml_tensor& tensor, size_t first, size_t end, bool read) {
    const size_t size = (end - first) * tensor.nb[1];
    if (on_host(&tensor)) return {static_cast<std::byte*>(tensor.data) + first * tensor.nb[1], size};
    staging_.resize(std::max(staging_.size(), size));
    if (read) ggml_backend_tensor_get(&tensor, staging_.data(), first * tensor.nb[1], size);
    return std::span(staging_).first(size);
}

void AttentionLeaf::restore(Sequence sequence, const SavedState& state, size_t same) {
    // A window is kept whole or not at all: its old rows and its new ones might not fit together.
    const bool keep = can_rewind(sequence, same) && (window_.type == LLAMA_SWA_TYPE_NONE || same == state.length);
    rewind(sequence, keep ? same : 0);
    const size_t first = keep ? same : first_needed(state.length);
    if (first < state.length && state.rows.empty()) throw std::runtime_error("rows that the context needs have gone");
    for (const RowSpan& rows : state.rows) {
        if (rows.first + rows.count <= first) continue;
        const size_t skipped = std::max(first, rows.first) - rows.first;
        copy_in(sequence, rows.count - skipped, rows.bytes.subspan(rows.bytes.size() / rows.count * skipped));
    }
}

size_t AttentionLeaf::first_needed(size_t length) const {
    if (window_.type == LLAMA_SWA_TYPE_NONE) return 0;
    // The key at `length` sees the window's size in keys, itself included. A chunked window sees no more.
    return length - std::min<size_t>(length, std::max<size_t>(window_.size - 1, 1));
}

std::vector<uint32_t> AttentionLeaf::occupy(Sequence sequence, std::span<const Cell> cells) {
    constexpr uint32_t kAxes = 4;
    llama_batch_allocr allocator(kAxes);
    llama_ubatch batch = allocator.ubatch_reserve(cells.size(), 1);
    batch.seq_id_unq[0] = sequence;
    for (size_t i = 0; i < cells.size(); ++i) {
        batch.token[i] = cells[i].extras.tok;
        batch.pos[i] = cells[i].position;
        batch.pos[i + cells.size()] = cells[i].extras.y;
        batch.pos[i + 2 * cells.size()] = cells[i].extras.x;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i] = &sequence;
    }
    const llama_kv_cache::slot_info slot = cache_->find_slot(batch, false);
    if (slot.empty()) throw std::runtime_error("no room in the context for cached rows");
    cache_->apply_ubatch(slot, batch);
    return slot.idxs[0];
}

void AttentionLeaf::copy_in(Sequence sequence, size_t count, std::span<const std::byte> rows) {
    const size_t stride = rows.size() / count;
    std::vector<Cell> saved(count);
    copy_strided(reinterpret_cast<std::byte*>(saved.data()), sizeof(Cell), &rows[offset_], stride, sizeof(Cell), count);
    const std::vector<uint32_t> cells = occupy(sequence, saved);
    for_each_cluster(cells, [&](std::span<const size_t> indices) {
        const uint32_t lowest = cells[indices.front()];
        const uint32_t end = cells[indices.back()] + 1;
        for (const auto& [tensor, offset] : fields_) {
            const size_t size = tensor->nb[1];
            // Cells in between belong to others, and are written back as they were.
            const std::span<std::byte> to = window_on(*tensor, lowest, end, end - lowest > indices.size());
            for (const size_t index : indices)
                std::memcpy(&to[(cells[index] - lowest) * size], &rows[index * stride + offset], size);
            if (!on_host(tensor)) ggml_backend_tensor_set(tensor, to.data(), lowest * size, to.size());
        }
    });
}

}  // namespace reprise::model
