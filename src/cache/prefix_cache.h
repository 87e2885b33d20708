// The in-memory cache: rows and snapshots of every prompt seen, as opaque bytes, within a hard budget.
//
// Not thread-safe, but the blobs that it hands out may be read and released on any thread. Cursors must not outlive it.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "cache/eviction.h"
#include "cache/holding.h"
#include "cache/prefix_tree.h"
#include "store/buffer_pool.h"

namespace reprise::cache {

struct Match {
    size_t shared = 0;  // keys whose rows are cached
    size_t resume = 0;  // the deepest position, at most `shared`, for which every part of the state is cached
    size_t lost = 0;    // the deepest after `resume` whose snapshot was evicted, if any
};

struct Rows {
    size_t first = 0;
    size_t count = 0;
    store::Blob bytes;

    size_t end() const { return first + count; }
};

// What is cached along one prompt, in ascending order.
struct Path {
    std::vector<Rows> rows;
    std::vector<Snapshot> snapshots;
};

class PrefixCache {
public:
    // Where a running sequence adds its state. The rows before it are not evicted, nor are two of their snapshots:
    // the last, and the first at a branch, which is usually the end of the system prompt.
    class Cursor {
    public:
        Cursor(Cursor&& other) noexcept;
        Cursor& operator=(Cursor&&) = delete;
        ~Cursor();

        size_t position() const { return position_; }

    private:
        friend class PrefixCache;
        explicit Cursor(PrefixCache& cache) : cache_(&cache) {}
        Point point() const { return PrefixTree::ancestor(node_, position_); }

        PrefixCache* cache_;
        Node* node_ = nullptr;  // below position_, if its edge has been split since
        size_t position_ = 0;
        Node* last_snapshot_ = nullptr;
        Node* first_branch_ = nullptr;
    };

    // Writes the rows of keys [first, first + count).
    using FillRows = std::function<void(size_t first, size_t count, std::span<std::byte> rows)>;

    PrefixCache(StateShape shape, size_t budget, EvictionPolicy policy = {});

    Match match(const Scope& scope, KeySpan keys) const;
    Path path(const Scope& scope, KeySpan keys) const;

    // A cursor after the longest cached prefix of `keys`. `resuming` counts as a use of the snapshot there.
    Cursor open(const Scope& scope, KeySpan keys, bool resuming = false);
    // Moves the cursor over `keys`, storing the rows that are new. Stops early, with false, when they do not fit.
    bool append(Cursor& cursor, KeySpan keys, const FillRows& fill);

    // Room for a snapshot `gap` keys after the last one, unless that would take room from something worth more.
    std::optional<store::Blob> reserve_snapshot(size_t bytes, Role role, size_t gap);
    // Ignored if the snapshot lies beyond the cursor. One that is already there only takes on the greater role.
    void add_snapshot(Cursor& cursor, Snapshot snapshot);
    // Drops the filler at `position`, if there is one, before the cursor.
    void drop_filler(const Cursor& cursor, size_t position);

    // Drops as much of the end of a prompt as nothing else shares or is using.
    void erase(const Scope& scope, KeySpan keys);

    const StateShape& shape() const { return shape_; }
    store::BufferPool& pool() { return pool_; }
    size_t used_bytes() const { return pool_.usage().used; }
    size_t budget() const { return pool_.limit(); }
    TierUsage usage() const { return {used_bytes(), budget(), evictions_, refusals_}; }
    const PrefixTree& tree() const { return tree_; }

private:
    void move(Cursor& cursor, Point point);
    void anchor(Node*& held, Node* node);
    void retire_turn_before(const Node& node);
    void touch_path(Node* node);
    std::optional<store::Blob> allocate(size_t bytes, size_t overhead, double ceiling);
    Node* remove(Node& leaf);

    StateShape shape_;
    size_t keys_in_run_;
    store::BufferPool pool_;
    PrefixTree tree_;
    EvictionQueue queue_;
    size_t evictions_ = 0;
    size_t refusals_ = 0;
};

}  // namespace reprise::cache
