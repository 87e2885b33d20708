// One of llama.cpp's key-value caches, as a part of each row.
#pragma once

#include <llama-kv-cache.h>

#include <optional>
#include <vector>

#include "model/memory.h"

namespace reprise::model {

// Tells our attention kernel the order of a cache's keys. The cache must outlive it.
class CellOrder final : public kernels::KeyOrder {
public:
    CellOrder(llama_kv_cache& cache, const PositionTable& positions);
    CellOrder(const CellOrder&) = delete;
    CellOrder& operator=(const CellOrder&) = delete;

    kernels::KeyPlace place_of(int32_t cell) const override;

private:
    const llama_kv_cells& cells_;
    const PositionTable& positions_;
};

// Its part of a row is the cell's position and extras, then one row of each of its tensors.
class AttentionLeaf {
public:
    struct Window {
        uint32_t size = 0;
        llama_swa_type type = LLAMA_SWA_TYPE_NONE;
    };

    // Nothing if the cache does not keep each cell as one row of each tensor. The cache must be empty.
    static std::optional<AttentionLeaf> probe(llama_kv_cache& cache, const PositionTable& positions, Window window,
                                              size_t offset_in_row);

    size_t bytes() const { return bytes_; }
    // The first key that a sequence of this length still attends to.
    size_t first_needed(size_t length) const;
    bool holds(Sequence sequence, size_t first) const;
    bool about_to_lose(size_t first, size_t length) const;
    bool can_rewind(Sequence sequence, size_t length) const;
    void rewind(Sequence sequence, size_t length);
    void copy_out(Sequence sequence, size_t first, size_t count, std::span<std::byte> rows);
    void restore(Sequence sequence, const SavedState& state, size_t same);

private:
    struct Cell {
        llama_pos position = 0;
        llama_kv_cell_ext extras;  // M-RoPE's other axes, and the token that n-gram layers hash
    };
    struct Field {
        ggml_tensor* tensor;
        size_t offset;  // in a row
    };

    AttentionLeaf(llama_kv_cache& cache, const PositionTable& positions, Window window, size_t offset)
        : cache_(&cache), positions_(&positions), window_(window), offset_(offset) {}
    std::vector<uint32_t> occupy(Sequence sequence, std::span<const Cell> cells);
    // Cells [first, end) of a tensor: themselves in host memory, or else a copy, which is filled if `read`.
    std::span<std::byte> window_on(const ggml_tensor& tensor, size_t first, size_t end, bool read);
    void copy_in(Sequence sequence, size_t count, std::span<const std::byte> rows);

    llama_kv_cache* cache_;
    const PositionTable* positions_;
    Window window_;
    size_t offset_;
    size_t bytes_ = sizeof(Cell);
    std::vector<Field> fields_;
    std::vector<std::byte> staging_;  // for device memory
};

}  // namespace reprise::model
