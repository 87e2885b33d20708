// Invariants: every node's ancestors are present, so only leaves are removed; a node is in the eviction queue exactly
// when it has something to give up; every byte held, bookkeeping included, is charged to a buffer of the pool.
#include "cache/prefix_cache.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace reprise::cache {
namespace {

constexpr double kEvictAnything = std::numeric_limits<double>::infinity();
// A node, its links in the tree and the queue, and a buffer's reference count. Each buffer pays for two nodes, since
// adding one may split another.
constexpr size_t kNodeBytes = 2 * (sizeof(Node) + 256);

// Rows are allocated in runs, which are large enough for huge pages and small enough to evict gradually.
size_t keys_in_run(size_t row_bytes) {
    constexpr size_t kRunBytes = size_t{4} << 20;
    return std::clamp<size_t>(kRunBytes / std::max<size_t>(row_bytes, 1), 16, 512);
}

Node* last_snapshot(Point point) {
    Node* node = point.node;
    while (node != nullptr && (!node->snapshot || node->end() > point.position)) node = node->parent;
    return node;
}

}  // namespace

PrefixCache::Cursor::Cursor(Cursor&& other) noexcept
    : cache_(std::exchange(other.cache_, nullptr)),
      node_(other.node_),
      position_(other.position_),
      last_snapshot_(other.last_snapshot_),
      first_branch_(other.first_branch_) {}

PrefixCache::Cursor::~Cursor() {
    if (cache_ == nullptr) return;
    cache_->touch_path(point().node);
    cache_->anchor(last_snapshot_, nullptr);
    cache_->anchor(first_branch_, nullptr);
    cache_->move(*this, {});
}

PrefixCache::PrefixCache(StateShape shape, size_t budget, EvictionPolicy policy)
    : shape_(shape),
      keys_in_run_(keys_in_run(shape.row_bytes)),
      pool_(budget),
      tree_(shape.row_bytes),
      queue_(shape, budget, policy) {}

Match PrefixCache::match(const Scope& scope, KeySpan keys) const {
    const Point point = tree_.find(scope, keys);
    if (!shape_.needs_snapshots) return {point.position, point.position};
    const Node* snapshot = last_snapshot(point);
    Match match = {point.position, snapshot != nullptr ? snapshot->end() : 0};
    for (const Node* node = point.node; node != snapshot && match.lost == 0; node = node->parent) {
        if (node->lost_snapshot && node->end() <= point.position) match.lost = node->end();
    }
    return match;
}

Path PrefixCache::path(const Scope& scope, KeySpan keys) const {
    const Point point = tree_.find(scope, keys);
    Path path;
    for (const Node* node = point.node; node != nullptr && node->parent != nullptr; node = node->parent) {
        const size_t count = std::min(node->end(), point.position) - node->start;
        path.rows.push_back({node->start, count, node->rows.slice(0, count * shape_.row_bytes)});
        if (node->snapshot && node->end() <= point.position) path.snapshots.push_back(*node->snapshot);
    }
    std::ranges::reverse(path.rows);
    std::ranges::reverse(path.snapshots);
    return path;
}

PrefixCache::Cursor PrefixCache::open(const Scope& scope, KeySpan keys, bool resuming) {
    const Point point = PrefixTree::follow(tree_.root(scope), keys);
    Cursor cursor(*this);
    move(cursor, point);
    anchor(cursor.last_snapshot_, last_snapshot(point));
    for (Node* node = cursor.last_snapshot_; node != nullptr; node = node->parent) {
        if (node->snapshot && node->snapshot->role == Role::branch) anchor(cursor.first_branch_, node);
    }
    if (resuming && cursor.last_snapshot_ != nullptr) ++cursor.last_snapshot_->resumes;
    touch_path(point.node);
    return cursor;
}

bool PrefixCache::append(Cursor& cursor, KeySpan keys, const FillRows& fill) {
    const Point known = PrefixTree::follow(cursor.point(), keys);
    keys = keys.subspan(known.position - cursor.position_);
    move(cursor, known);
    while (!keys.empty()) {
        const KeySpan run = keys.first(std::min(keys.size(), keys_in_run_));
        std::optional<store::Blob> rows =
            allocate(run.size() * shape_.row_bytes, kNodeBytes + run.size_bytes(), kEvictAnything);
        if (!rows) return false;
        fill(cursor.position_, run.size(), rows->bytes());
        Node& leaf = tree_.add_leaf(cursor.point(), run, std::move(*rows));
        move(cursor, {&leaf, leaf.end()});
        queue_.touch(leaf);
        queue_.update(*leaf.parent);
        keys = keys.subspan(run.size());
    }
    return true;
}

std::optional<store::Blob> PrefixCache::reserve_snapshot(size_t bytes, Role role, size_t gap) {
    if (bytes + kNodeBytes > budget()) {
        ++refusals_;
        return std::nullopt;
    }
    // An end is worth as much as a turn for as long as it is one.
    return allocate(bytes, kNodeBytes, queue_.score_of_new(role == Role::end ? Role::turn : role, gap, bytes));
}

void PrefixCache::add_snapshot(Cursor& cursor, Snapshot snapshot) {
    if (snapshot.position == 0 || snapshot.position > cursor.position_) return;
    Node& node = tree_.node_at(PrefixTree::ancestor(cursor.node_, snapshot.position));
    if (node.snapshot) {
        node.snapshot->role = std::max(node.snapshot->role, snapshot.role);
    } else {
        node.snapshot = std::move(snapshot);
    }
    if (cursor.last_snapshot_ == nullptr || cursor.last_snapshot_->end() < node.end())
        anchor(cursor.last_snapshot_, &node);
    if (cursor.first_branch_ == nullptr && node.snapshot->role == Role::branch) anchor(cursor.first_branch_, &node);
    if (node.snapshot->role == Role::turn) retire_turn_before(node);
    queue_.touch(node);
}

void PrefixCache::drop_filler(const Cursor& cursor, size_t position) {
    if (position > cursor.position_) return;
    Node& node = *PrefixTree::ancestor(cursor.node_, position).node;
    if (node.end() != position || !node.snapshot || node.snapshot->role != Role::filler || node.anchors > 0) return;
    node.snapshot.reset();
    queue_.update(node);
}

void PrefixCache::erase(const Scope& scope, KeySpan keys) {
    const Point point = tree_.find(scope, keys);
    Node* node = point.node != nullptr && point.position == point.node->end() ? point.node : nullptr;
    while (node != nullptr && node->children.empty() && node->cursors == 0) node = remove(*node);
}

void PrefixCache::move(Cursor& cursor, Point point) {
    Node* old = std::exchange(cursor.node_, point.node);
    cursor.position_ = point.position;
    if (point.node != nullptr) {
        ++point.node->cursors;
        queue_.update(*point.node);
    }
    if (old == nullptr) return;
    --old->cursors;
    queue_.update(*old);
    // A root costs nothing against the budget, so an empty one would never be evicted.
    if (old->parent == nullptr && old->children.empty() && old->cursors == 0) remove(*old);
}

void PrefixCache::anchor(Node*& held, Node* node) {
    for (const auto& [changed, step] : {std::pair(node, 1), std::pair(held, -1)}) {
        if (changed == nullptr) continue;
        changed->anchors += step;
        queue_.update(*changed);
    }
    held = node;
}

void PrefixCache::retire_turn_before(const Node& node) {
    for (Node* before = node.parent; before != nullptr; before = before->parent) {
        if (!before->snapshot || before->snapshot->role != Role::turn) continue;
        before->snapshot->role = Role::boundary;
        queue_.update(*before);
        return;
    }
}

void PrefixCache::touch_path(Node* node) {
    for (; node != nullptr; node = node->parent) queue_.touch(*node);
}

std::optional<store::Blob> PrefixCache::allocate(size_t bytes, size_t overhead, double ceiling) {
    while (true) {
        if (std::optional<store::Blob> blob = pool_.allocate(bytes, overhead)) {
            queue_.note_allocation(bytes + overhead);
            return blob;
        }
        Node* victim = queue_.cheapest(ceiling);
        ++(victim != nullptr ? evictions_ : refusals_);
        if (victim == nullptr) return std::nullopt;
        if (victim->children.empty() && victim->cursors == 0) {
            remove(*victim);
        } else {
            victim->snapshot.reset();
            victim->lost_snapshot = true;
            victim->resumes = 0;
            queue_.update(*victim);
        }
    }
}

Node* PrefixCache::remove(Node& leaf) {
    queue_.forget(leaf);
    Node* parent = tree_.remove_leaf(leaf);
    if (parent != nullptr) queue_.update(*parent);
    return parent;
}

}  // namespace reprise::cache
