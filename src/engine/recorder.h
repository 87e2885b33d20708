// Joins one slot to the cache while it serves one prompt: resumes it from the deepest saved state, then saves its rows
// and snapshots as it goes. Running out of budget stops the recording, never the sequence. Not thread-safe.
//
// It keeps Slot::resident up to date. If a method throws, the slot must be cleared.
#pragma once

#include <optional>
#include <vector>

#include "engine/caches.h"
#include "engine/request.h"
#include "engine/slots.h"

namespace reprise::engine {

class Recorder {
public:
    enum class Purpose : uint8_t {
        answer,
        answer_afresh,  // reuses nothing
        anticipate,     // a prompt that no client has sent yet
    };

    struct Resumed {
        size_t keys = 0;
        size_t from_disk = 0;
    };

    // All of these must outlive it. Keys may be added to the prompt, as the answer grows.
    Recorder(model::Model& model, Caches& caches, Slot& slot, const Prompt& prompt, Purpose purpose);

    // Call first. Leaves at least the last key to compute.
    Resumed resume();

    size_t done() const { return slot_.resident.size(); }
    bool is_recording() const { return cursor_.has_value(); }
    // Asks for a snapshot at exactly this position, where another prompt is waiting to leave this one.
    void hold_open(size_t position);

    // Computes up to `most` keys, fewer if a snapshot must end the batch. Where the model has a chunk, it computes
    // that. An image never shares a batch with text, and may have to be computed whole.
    void prefill(size_t most);
    // Call after the next keys were computed by other means than prefill().
    void note_decoded(size_t keys = 1);
    // Brings the cache in memory up to date, which on a device is otherwise put off.
    void save();
    // Saves all progress. Call last.
    void close();

private:
    size_t last_stop(size_t keys) const;
    size_t batch_end(size_t most) const;
    void compute(size_t end, std::span<const kernels::Tap> taps);
    void restore(size_t position, size_t same);
    std::vector<cache::Placement> snapshots_due(size_t end) const;
    bool is_about_to_lose_rows() const;
    bool can_put_off_saving() const;
    // A snapshot to fill in, which the next save() adds to the cache. Null if there is no room.
    const cache::Snapshot* reserve(cache::Placement placement);
    void advance(size_t end);
    void save_rows(size_t end);
    void take_snapshot(cache::Role role);
    void drop_filler(size_t position);
    void save_to_disk();

    model::Model& model_;
    Caches& caches_;
    Slot& slot_;
    const Prompt& prompt_;
    Purpose purpose_;
    size_t prompt_end_;
    size_t resumed_at_ = 0;
    std::optional<cache::PrefixCache::Cursor> cursor_;  // rows after it are in the slot only
    std::vector<cache::Snapshot> unsaved_;              // ascending
    std::vector<size_t> branches_;
    std::vector<size_t> held_open_;
    std::vector<size_t> answer_fillers_;
    store::Blob embeddings_;  // of the image being computed
    size_t last_snapshot_ = 0;
    size_t on_disk_ = 0;
};

}  // namespace reprise::engine
