// Ranks what the tree could give up by the recompute time that each byte of it is expected to save. Not thread-safe.
//
// A node offers at most one thing: as a leaf, itself; otherwise its snapshot. Its worth is
//
//     chance of being resumed from x tokens that would then be recomputed / bytes freed
//
// where the chance decays exponentially with age. Decay is the same for all, so the order does not change with time and
// a score is log(worth when last used) + the clock then.
#pragma once

#include <map>

#include "cache/prefix_tree.h"

namespace reprise::cache {

struct StateShape {
    size_t row_bytes = 0;
    bool needs_snapshots = false;  // whether rows alone cannot rebuild the state
};

// The defaults were chosen with bench/cache_bench.cpp; see docs/benchmarks.md.
struct EvictionPolicy {
    // The chance of use falls by e each time this share of the budget has been allocated anew.
    double horizon = 2;
    // The chance of resuming from a snapshot inside a conversation, against that of resuming at its end: from a turn or
    // a branch, and from the others for each key up to the next snapshot, since they serve any branch in between.
    double turn_chance = 1;
    double boundary_chance = 5e-5;
    double filler_chance = 2e-5;
};

class EvictionQueue {
public:
    EvictionQueue(StateShape shape, size_t budget, EvictionPolicy policy)
        : shape_(shape), budget_(budget), policy_(policy) {}

    void note_allocation(size_t bytes);
    // Marks a node as used now.
    void touch(Node& node);
    // Call when a node's children, snapshot, cursors or anchors have changed.
    void update(Node& node);
    void forget(Node& node);

    // The node with the least to offer, if its score is below `ceiling`.
    Node* cheapest(double ceiling);
    // The score that a new snapshot would have inside a conversation, `gap` keys after the one before.
    double score_of_new(Role role, size_t gap, size_t bytes) const;

private:
    double score_of(const Node& node) const;
    double chance_of(Role role, size_t reach) const;

    StateShape shape_;
    size_t budget_;
    EvictionPolicy policy_;
    double clock_ = 0;
    std::multimap<double, Node*> queue_;
};

}  // namespace reprise::cache
