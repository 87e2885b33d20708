// Reads whole prompts back from the disk cache, which is otherwise only ever searched for a given one.
#pragma once

#include <vector>

#include "store/disk_store.h"

namespace reprise::store {

// At most `most` of those under `root`, the most recently used first, each with `least_own` keys that none before it
// has. Throws as DiskStore does.
std::vector<Keys> recent_prompts(DiskStore& disk, const Digest& root, size_t most, size_t least_own);

}  // namespace reprise::store
