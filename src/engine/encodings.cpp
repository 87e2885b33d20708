#include "engine/encodings.h"

#include <algorithm>

namespace reprise::engine {

store::Blob Encodings::of(const Scope& scope, const model::Image& image, bool may_reuse) {
    const auto kept = std::ranges::find_if(
        entries_, [&](const Entry& entry) { return entry.digest == image.digest && entry.scope == scope; });
    if (kept != entries_.end() && may_reuse) {
        entries_.splice(entries_.begin(), entries_, kept);
        return kept->embeddings;
    }
    if (kept != entries_.end()) entries_.erase(kept);

    const size_t keys = image.place.axes.size();
    const size_t bytes = keys * width_ * sizeof(float);
    const size_t share = memory_.budget() / 16;
    std::optional<store::Blob> room;
    if (bytes <= share) {
        size_t held = bytes;
        std::erase_if(entries_, [&](const Entry& entry) { return (held += entry.embeddings.size) > share; });
        room = memory_.reserve_snapshot(bytes, cache::Role::turn, keys);
    }
    const store::Blob embeddings = room ? *room : store::BufferPool(SIZE_MAX).allocate(bytes, 0).value();
    image.encode(floats_in(embeddings));
    if (room) entries_.push_front({scope, image.digest, embeddings});
    return embeddings;
}

}  // namespace reprise::engine
