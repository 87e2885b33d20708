// The embeddings of the latest images. When the text before an image changes, it must be evaluated again, but need not
// be encoded again, which takes longer. They are charged to the cache's memory. Not thread-safe.
#pragma once

#include <list>

#include "cache/prefix_cache.h"
#include "model/image.h"

namespace reprise::engine {

class Encodings {
public:
    Encodings(cache::PrefixCache& memory, size_t width) : memory_(memory), width_(width) {}

    // [keys][width] floats, encoded now unless they are kept and `may_reuse`.
    store::Blob of(const Scope& scope, const model::Image& image, bool may_reuse);

private:
    struct Entry {
        Scope scope;
        store::Digest digest;
        store::Blob embeddings;
    };

    cache::PrefixCache& memory_;
    size_t width_;
    std::list<Entry> entries_;  // the most recently used first
};

inline std::span<float> floats_in(const store::Blob& blob) {
    return {reinterpret_cast<float*>(blob.data.get()), blob.size / sizeof(float)};
}

}  // namespace reprise::engine
