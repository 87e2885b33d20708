// A picture of one scope's part of the cache: its most recent branches, and what each tier holds along them.
#pragma once

#include <optional>
#include <vector>

#include "cache/prefix_cache.h"
#include "store/disk_store.h"

namespace reprise::cache {

struct Branch {
    struct Mark {
        size_t position = 0;
        std::optional<Role> role;  // if the snapshot is in memory
        bool on_disk = false;
    };

    Keys keys;
    std::optional<size_t> parent;  // the earlier branch that it leaves
    size_t fork = 0;               // and where
    size_t in_memory = 0;          // keys whose rows are
    size_t on_disk = 0;
    std::vector<Mark> snapshots;  // after the fork, ascending
};

// A branch is left out unless it has this many keys of its own. Each answer that a template rewrites leaves a stub.
constexpr size_t kShortestBranch = 24;

// The tree of the prompts, depth first, with nothing held yet.
std::vector<Branch> branches_of(std::vector<Keys> prompts);
// Call these in this order.
void mark_memory(std::vector<Branch>& branches, const PrefixCache& cache, const Scope& scope);
void mark_disk(std::vector<Branch>& branches, store::DiskStore& disk, const store::Digest& root);

}  // namespace reprise::cache
