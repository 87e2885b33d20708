// Takes llama.cpp's memory wrappers apart, down to their leaf caches. A wrapper is recognised by its exact type: a
// subclass may hold state that its base does not.
#include "model/memory.h"

#include <llama-kv-cache-dsa-iswa.h>
#include <llama-kv-cache-dsa.h>
#include <llama-kv-cache-dsv4.h>
#include <llama-kv-cache-iswa.h>
#include <llama-kv-cache-msa.h>
#include <llama-memory-hybrid-idx.h>
#include <llama-memory-hybrid-iswa.h>
#include <llama-memory-hybrid.h>
#include <llama-model.h>

#include <algorithm>
#include <list>
#include <stdexcept>
#include <typeinfo>

#include "model/attention_leaf.h"
#include "model/recurrent_leaf.h"

namespace reprise::model {
namespace {

struct Leaves {
    struct Attention {
        llama_kv_cache* cache;
        bool windowed;
    };

    std::vector<Attention> attention;
    llama_memory_recurrent* recurrent = nullptr;
    bool complete = true;  // they hold all of the state
};

template <class Exactly>
Exactly* as(llama_memory_i* memory) {
    return typeid(*memory) == typeid(Exactly) ? static_cast<Exactly*>(memory) : nullptr;
}

void find_leaves(llama_memory_i* memory, Leaves& leaves) {
    const auto descend = [&](auto*... parts) { (find_leaves(parts, leaves), ...); };
    if (memory == nullptr) return;
    if (auto* cache = as<llama_kv_cache>(memory)) {
        leaves.attention.push_back({cache, false});
    } else if (auto* recurrent = as<llama_memory_recurrent>(memory)) {
        leaves.recurrent = recurrent;
    } else if (auto* pair = as<llama_kv_cache_iswa>(memory)) {
        descend(pair->get_base());
        leaves.attention.push_back({pair->get_swa(), true});
    } else if (auto* hybrid = as<llama_memory_hybrid>(memory)) {
        descend(hybrid->get_mem_attn(), hybrid->get_mem_recr());
    } else if (auto* windowed_hybrid = as<llama_memory_hybrid_iswa>(memory)) {
        descend(windowed_hybrid->get_mem_attn(), windowed_hybrid->get_mem_recr());
    } else if (auto* sparse = as<llama_kv_cache_dsa>(memory)) {
        descend(sparse->get_mla(), sparse->get_lid());
    } else if (auto* windowed_sparse = as<llama_kv_cache_dsa_iswa>(memory)) {
        descend(windowed_sparse->get_dsa());
        leaves.attention.push_back({windowed_sparse->get_swa(), true});
    } else {
        // These have more state than their leaves, but attention must still know the order of their keys.
        leaves.complete = false;
        if (auto* indexed = as<llama_memory_hybrid_idx>(memory)) descend(indexed->get_mem_attn());
        if (auto* compressed = as<llama_kv_cache_dsv4>(memory)) descend(compressed->get_raw());
        if (auto* blockwise = as<llama_kv_cache_msa>(memory)) descend(blockwise->get_base());
    }
}

class OrderedMemory : public Memory {
public:
    OrderedMemory(llama_context& context, const PositionTable& positions, const Leaves& leaves)
        : context_(context), positions_(positions) {
        for (const Leaves::Attention& leaf : leaves.attention) orders_.emplace_back(*leaf.cache, positions);
    }

    void clear(Sequence sequence) final {
        llama_synchronize(&context_);
        llama_memory_seq_rm(llama_get_memory(&context_), sequence, -1, -1);
    }

protected:
    bool is_at(const llama_memory_i& memory, Sequence sequence, size_t length) const {
        return memory.seq_pos_max(sequence) == (length > 0 ? positions_[sequence].position_of(length - 1) : -1);
    }

    llama_context& context_;
    const PositionTable& positions_;

private:
    std::list<CellOrder> orders_;
};

// Leaves whose parts lie side by side in a row.
struct LeafSet {
    std::vector<AttentionLeaf> leaves;
    size_t bytes = 0;
};

// A snapshot is the recurrent state, then the last rows of `windows_`, oldest first, in room for a full window.
class LeafMemory final : public OrderedMemory {
public:
    LeafMemory(llama_context& context, const PositionTable& positions, const Leaves& leaves, LeafSet rows,
               LeafSet windows)
        : OrderedMemory(context, positions, leaves), rows_(std::move(rows)), windows_(std::move(windows)) {
        if (leaves.recurrent != nullptr) recurrent_.emplace(*leaves.recurrent);
    }

    bool is_recognised() const override { return true; }
    size_t row_bytes() const override { return rows_.bytes; }
    bool needs_snapshots() const override { return recurrent_ || !windows_.leaves.empty(); }
    size_t snapshot_bytes(Sequence) const override { return recurrent_bytes() + in_window(SIZE_MAX) * windows_.bytes; }

    bool holds_rows(Sequence sequence, size_t first) const override {
        return std::ranges::all_of(rows_.leaves,
                                   [&](const AttentionLeaf& leaf) { return leaf.holds(sequence, first); });
    }

    bool about_to_lose(size_t first, size_t length) const override {
        return std::ranges::any_of(rows_.leaves,
                                   [&](const AttentionLeaf& leaf) { return leaf.about_to_lose(first, length); });
    }

    void copy_rows(Sequence sequence, size_t first, size_t count, std::span<std::byte> rows) override {
        llama_synchronize(&context_);
        for (AttentionLeaf& leaf : rows_.leaves) leaf.copy_out(sequence, first, count, rows);
    }

    void copy_snapshot(Sequence sequence, std::span<std::byte> snapshot) override {
        llama_synchronize(&context_);
        if (recurrent_) recurrent_->copy_out(sequence, snapshot.first(recurrent_bytes()));
        const size_t length = llama_memory_seq_pos_max(llama_get_memory(&context_), sequence) + 1;
        const size_t count = in_window(length);
        const std::span<std::byte> rows = snapshot.subspan(recurrent_bytes());
        for (AttentionLeaf& leaf : windows_.leaves)
            leaf.copy_out(sequence, length - count, count, rows.first(count * windows_.bytes));
        // The buffer may have held another prompt's state.
        std::ranges::fill(rows.subspan(count * windows_.bytes), std::byte{});
    }

    bool can_rewind(Sequence sequence, size_t length) const override {
        const auto can = [&](const AttentionLeaf& leaf) { return leaf.can_rewind(sequence, length); };
        return (!recurrent_ || is_at(recurrent_->memory(), sequence, length)) &&
               std::ranges::all_of(rows_.leaves, can) && std::ranges::all_of(windows_.leaves, can);
    }

    void rewind(Sequence sequence, size_t length) override {
        for (LeafSet* set : {&rows_, &windows_}) {
            for (AttentionLeaf& leaf : set->leaves) leaf.rewind(sequence, length);
        }
    }

    void restore(Sequence sequence, const SavedState& state, size_t same) override {
        if (needs_snapshots() && state.snapshot.size() != snapshot_bytes(sequence))
            throw std::runtime_error("a snapshot does not fit this model");
        llama_synchronize(&context_);
        for (AttentionLeaf& leaf : rows_.leaves) leaf.restore(sequence, state, same);
        if (recurrent_) recurrent_->restore(sequence, state.snapshot.first(recurrent_bytes()));
        const size_t count = in_window(state.length);
        for (AttentionLeaf& leaf : windows_.leaves) {
            const auto rows = state.snapshot.subspan(recurrent_bytes(), count * windows_.bytes);
            leaf.restore(sequence, {state.length, {{state.length - count, count, rows}}}, same);
        }
    }

    void set_taps(Sequence sequence, size_t length, std::span<const kernels::Tap> taps) override {
        if (recurrent_) recurrent_->set_taps(positions_[sequence], length, taps);
    }

private:
    size_t recurrent_bytes() const { return recurrent_ ? recurrent_->bytes() : 0; }
    size_t in_window(size_t length) const {
        return windows_.leaves.empty() ? 0 : length - windows_.leaves.front().first_needed(length);
    }

    LeafSet rows_;
    LeafSet windows_;
    std::optional<RecurrentLeaf> recurrent_;
};

class WholeStateMemory final : public OrderedMemory {
public:
    using OrderedMemory::OrderedMemory;

    bool is_recognised() const override { return false; }
    size_t row_bytes() const override { return 0; }
    bool needs_snapshots() const override { return true; }
    size_t snapshot_bytes(Sequence sequence) const override { return llama_state_seq_get_size(&context_, sequence); }
    bool holds_rows(Sequence, size_t) const override { return true; }
    bool about_to_lose(size_t, size_t) const override { return false; }
    void copy_rows(Sequence, size_t, size_t, std::span<std::byte>) override {}

    void copy_snapshot(Sequence sequence, std::span<std::byte> snapshot) override {
        const size_t size =
            llama_state_seq_get_data(&context_, reinterpret_cast<uint8_t*>(snapshot.data()), snapshot.size(), sequence);
        if (size != snapshot.size()) throw std::runtime_error("the model's state could not be saved");
    }

    bool can_rewind(Sequence sequence, size_t length) const override {
        return is_at(*llama_get_memory(&context_), sequence, length);
    }

    void rewind(Sequence, size_t) override {}

    void restore(Sequence sequence, const SavedState& state, size_t) override {
        clear(sequence);
        const auto* data = reinterpret_cast<const uint8_t*>(state.snapshot.data());
        if (llama_state_seq_set_data(&context_, data, state.snapshot.size(), sequence) == 0) {
            throw std::runtime_error("the model's state could not be restored");
        }
    }

    void set_taps(Sequence, size_t, std::span<const kernels::Tap>) override {}
};

}  // namespace

std::unique_ptr<Memory> Memory::adapt(llama_context& context, const PositionTable& positions, Windows windows,
                                      size_t offset_in_row) {
    Leaves leaves;
    find_leaves(llama_get_memory(&context), leaves);
    const llama_hparams& hparams = llama_get_model(&context)->hparams;
    // A model can give its only cache a window.
    const bool all_windowed = std::ranges::none_of(leaves.attention, &Leaves::Attention::windowed);

    LeafSet in_rows;
    LeafSet in_snapshots;
    for (const auto& [cache, windowed] : leaves.attention) {
        if (!leaves.complete) break;
        const bool can_wrap = windows != Windows::whole || cache->get_size() < llama_n_ctx(&context);
        const auto window = (windowed || all_windowed) && can_wrap
                                ? AttentionLeaf::Window{hparams.n_swa, hparams.swa_type}
                                : AttentionLeaf::Window{};
        LeafSet& set = windows == Windows::as_snapshots && window.type != LLAMA_SWA_TYPE_NONE ? in_snapshots : in_rows;
        std::optional<AttentionLeaf> leaf =
            AttentionLeaf::probe(*cache, positions, window, set.bytes + (&set == &in_rows ? offset_in_row : 0));
        leaves.complete = leaf.has_value();
        if (leaf) set.bytes += set.leaves.emplace_back(std::move(*leaf)).bytes();
    }
    if (!leaves.complete) return std::make_unique<WholeStateMemory>(context, positions, leaves);
    return std::make_unique<LeafMemory>(context, positions, leaves, std::move(in_rows), std::move(in_snapshots));
}

}  // namespace reprise::model
