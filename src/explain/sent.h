// A prompt that was sent, as later ones are compared with it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cache/holding.h"
#include "cache/placement.h"
#include "explain/outline.h"
#include "store/key.h"

namespace reprise::explain {

// Spells keys out. Must be thread-safe.
using TextOf = std::function<std::string(KeySpan)>;

using cache::kAnswerHeader;

struct Sent {
    uint64_t id = 0;
    std::string adapters;  // the part of its scope that names their scales
    Keys keys;             // once it has ended, all that was computed, of the answer too
    size_t prompt = 0;     // keys
    Outline outline;       // with the answer as the last message, once it has ended
    bool uses_cache = true;
    size_t reused = 0;
    cache::Holding holding;
    size_t demand_before = 0;  // bytes that the cache had been asked to keep until then, by anyone
    // Of ever longer prefixes, so that two long prompts are compared without reading them.
    std::vector<uint64_t> prefix_hashes;

    // Call when `keys` has changed.
    void hash_prefixes();
    size_t shares(const Sent& other) const;
    size_t bytes() const;
};

// How many keys of `now` are in runs, longer than a template's own marks, that `before` also has somewhere.
size_t repeated_keys(KeySpan before, KeySpan now);

}  // namespace reprise::explain
