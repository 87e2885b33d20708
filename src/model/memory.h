// A model's working memory, seen as rows and snapshots of opaque bytes. The only door to llama.cpp's memory classes.
//
// A sequence's "length" is the number of keys whose state it holds. It is never taken back, or
// restored, to the middle of an image. Not thread-safe; use it between batches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/kernels.h"
#include "model/positions.h"

namespace reprise::model {

using Sequence = int;

struct RowSpan {
    size_t first = 0;
    size_t count = 0;
    std::span<const std::byte> bytes;
};

// The state after `length` keys.
struct SavedState {
    size_t length = 0;
    std::vector<RowSpan> rows;  // ascending, without gaps, from 0 to `length`; may be empty if the sequence has them
    std::span<const std::byte> snapshot;
};

// How the keys of sliding-window layers are cached.
enum class Windows : uint8_t {
    as_rows,       // so that a prompt can resume anywhere
    whole,         // and a restore brings back even those left behind, so that the rest land in their old cells
    as_snapshots,  // which spares a device a wait after each batch, to copy them before they are overwritten
};

class Memory {
public:
    // The context and the positions must outlive the result. Its part of each row starts at `offset_in_row`.
    static std::unique_ptr<Memory> adapt(llama_context& context, const PositionTable& positions, Windows windows,
                                         size_t offset_in_row = 0);
    virtual ~Memory() = default;

    // False where the layout is unknown and each snapshot is a sequence's whole state, which is slower but right.
    virtual bool is_recognised() const = 0;
    virtual size_t row_bytes() const = 0;
    virtual bool needs_snapshots() const = 0;
    virtual size_t snapshot_bytes(Sequence sequence) const = 0;

    // Whether the rows from `first` on are all still there. A sliding window loses them.
    virtual bool holds_rows(Sequence sequence, size_t first) const = 0;
    // Whether any further batch could overwrite row `first` of a sequence of this length.
    virtual bool about_to_lose(size_t first, size_t length) const = 0;
    virtual void copy_rows(Sequence sequence, size_t first, size_t count, std::span<std::byte> rows) = 0;
    virtual void copy_snapshot(Sequence sequence, std::span<std::byte> snapshot) = 0;

    // Whether the sequence can go back to `length` with nothing but what it holds.
    virtual bool can_rewind(Sequence sequence, size_t length) const = 0;
    virtual void rewind(Sequence sequence, size_t length) = 0;
    // Puts the sequence in a saved state, whose first `same` keys it already has; their rows are not copied again.
    // Throws std::runtime_error if the state does not fit, and the sequence must then be cleared.
    virtual void restore(Sequence sequence, const SavedState& state, size_t same) = 0;
    virtual void clear(Sequence sequence) = 0;

    // Asks our kernels to write snapshots during the next batches, which start at `length`. It is for the caller to
    // find out whether they cover all of this model's state.
    virtual void set_taps(Sequence sequence, size_t length, std::span<const kernels::Tap> taps) = 0;
};

}  // namespace reprise::model
