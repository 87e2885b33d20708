// A radix tree over prompts, with each key's row on its edge. It knows nothing of budgets or models. Not thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "store/buffer_pool.h"
#include "store/key.h"

namespace reprise::cache {

// Why a snapshot was taken, which says how likely it is to be resumed from. The values are stored in files.
enum class Role : uint8_t {
    filler = 0,    // bounds the waste of a branch just anywhere
    boundary = 1,  // just before a message starts
    end = 2,       // of a prompt, an answer or a cancelled prefill
    turn = 3,      // where a conversation's latest prompt hands over to the answer; its next prompt goes on from here
    branch = 4,    // where prompts have parted, or usually do
};

struct Snapshot {
    size_t position = 0;  // the number of keys that it summarises
    store::Blob state;
    Role role = Role::filler;
};

// An edge and the point that it leads to. A node keeps its end, and so its snapshot, when its edge is split.
struct Node {
    Node* parent = nullptr;  // null for a scope's root, which has no keys
    std::map<Key, std::unique_ptr<Node>> children;
    size_t start = 0;
    Keys keys;
    store::Blob rows;  // [keys][row bytes]
    std::optional<Snapshot> snapshot;

    // Kept by the eviction policy.
    double last_used = 0;
    int resumes = 0;  // from the snapshot
    int cursors = 0;  // on this node, which keeps it and its ancestors
    int anchors = 0;  // cursors that keep the snapshot
    bool lost_snapshot = false;
    std::optional<std::multimap<double, Node*>::iterator> queued;

    size_t end() const { return start + keys.size(); }
};

// A point in the tree: `position` is in (node->start, node->end()], or 0 at a root.
struct Point {
    Node* node = nullptr;
    size_t position = 0;
};

class PrefixTree {
public:
    explicit PrefixTree(size_t row_bytes) : row_bytes_(row_bytes) {}
    PrefixTree(const PrefixTree&) = delete;
    PrefixTree& operator=(const PrefixTree&) = delete;
    ~PrefixTree();

    // The end of the longest prefix of `keys` in the scope. Its node is null if the scope is empty.
    Point find(const Scope& scope, KeySpan keys) const;
    Point root(const Scope& scope);

    // At most `most` of the scope's prompts, the most recently used first, each with `least_own` keys that none before
    // it has.
    std::vector<Keys> recent_prompts(const Scope& scope, size_t most, size_t least_own) const;

    // Goes on from `from` along as many of `keys` as the tree holds there.
    static Point follow(Point from, KeySpan keys);
    // The point at `position` on the way to `node`.
    static Point ancestor(Node* node, size_t position);

    // The node that ends at `point`, made by splitting an edge if need be.
    Node& node_at(Point point) const;
    // `point` must have no edge for the first key yet.
    Node& add_leaf(Point point, KeySpan keys, store::Blob rows) const;
    // Destroys a node without children. Returns its parent, or null for a root.
    Node* remove_leaf(Node& leaf);

private:
    size_t row_bytes_;
    std::unordered_map<Scope, std::unique_ptr<Node>> roots_;
    std::unordered_map<const Node*, Scope> scopes_;
};

}  // namespace reprise::cache
