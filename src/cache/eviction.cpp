#include "cache/eviction.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace reprise::cache {
namespace {

double log_worth(double weight, size_t tokens, size_t bytes) {
    return std::log(weight * static_cast<double>(tokens) / static_cast<double>(std::max<size_t>(bytes, 1)));
}

// The keys from a node to the next snapshot, along the most recently used branch.
size_t reach_of(const Node& node) {
    const Node* next = &node;
    while (!next->children.empty() && (next == &node || !next->snapshot)) {
        next = std::ranges::max_element(next->children, {}, [](const auto& child) {
                   return child.second->last_used;
               })->second.get();
    }
    return std::max<size_t>(next->end() - node.end(), 1);
}

}  // namespace

void EvictionQueue::note_allocation(size_t bytes) {
    clock_ += static_cast<double>(bytes) / static_cast<double>(budget_) / policy_.horizon;
}

void EvictionQueue::touch(Node& node) {
    // The tick orders uses between which nothing was allocated.
    constexpr double kTick = 1e-8;
    clock_ += kTick;
    node.last_used = clock_;
    update(node);
}

void EvictionQueue::update(Node& node) {
    forget(node);
    const bool removable = node.children.empty() && node.cursors == 0;
    if (removable || (node.snapshot && node.anchors == 0)) node.queued = queue_.emplace(score_of(node), &node);
}

void EvictionQueue::forget(Node& node) {
    if (node.queued) queue_.erase(*node.queued);
    node.queued.reset();
}

Node* EvictionQueue::cheapest(double ceiling) {
    while (!queue_.empty() && queue_.begin()->first < ceiling) {
        const auto [score, node] = *queue_.begin();
        // A score rises unseen when a snapshot beside it is dropped.
        if (score_of(*node) <= score) return node;
        update(*node);
    }
    return nullptr;
}

double EvictionQueue::score_of_new(Role role, size_t gap, size_t bytes) const {
    return log_worth(chance_of(role, gap), gap, bytes) + clock_;
}

double EvictionQueue::score_of(const Node& node) const {
    if (node.parent == nullptr || (shape_.needs_snapshots && !node.snapshot))
        return -std::numeric_limits<double>::infinity();
    if (!node.snapshot) return node.last_used;  // all rows are worth the same

    size_t own_keys = node.keys.size();  // that no other branch needs
    bool unshared = true;
    const Node* before = node.parent;
    for (; before->parent != nullptr && !before->snapshot; before = before->parent) {
        unshared &= before->children.size() == 1;
        if (unshared) own_keys += before->keys.size();
    }
    const size_t gap = node.end() - before->end();
    const size_t bytes = node.snapshot->state.size;
    if (node.children.empty() && node.cursors == 0)
        return log_worth(1, gap, bytes + own_keys * shape_.row_bytes) + node.last_used;
    // One resume is just the next turn; a second shows that prompts part here.
    const Role role = node.resumes > 1 ? Role::branch : node.snapshot->role;
    return log_worth(chance_of(role, role >= Role::turn ? 0 : reach_of(node)), gap, bytes) + node.last_used;
}

double EvictionQueue::chance_of(Role role, size_t reach) const {
    if (role >= Role::turn) return policy_.turn_chance;
    return (role == Role::filler ? policy_.filler_chance : policy_.boundary_chance) * static_cast<double>(reach);
}

}  // namespace reprise::cache
