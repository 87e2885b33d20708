#include "cache/prefix_tree.h"

#include <algorithm>
#include <unordered_set>
#include <utility>
#include <vector>

namespace reprise::cache {

// A long conversation is thousands of nodes deep, too many to destroy by recursion.
PrefixTree::~PrefixTree() {
    std::vector<std::unique_ptr<Node>> doomed;
    doomed.reserve(roots_.size());
    for (auto& [scope, root] : roots_) doomed.push_back(std::move(root));
    while (!doomed.empty()) {
        const std::unique_ptr<Node> node = std::move(doomed.back());
        doomed.pop_back();
        for (auto& [key, child] : node->children) doomed.push_back(std::move(child));
    }
}

Point PrefixTree::find(const Scope& scope, KeySpan keys) const {
    const auto root = roots_.find(scope);
    return root != roots_.end() ? follow({root->second.get(), 0}, keys) : Point{};
}

Point PrefixTree::root(const Scope& scope) {
    std::unique_ptr<Node>& root = roots_[scope];
    if (root == nullptr) {
        root = std::make_unique<Node>();
        scopes_[root.get()] = scope;
    }
    return {root.get(), 0};
}

std::vector<Keys> PrefixTree::recent_prompts(const Scope& scope, size_t most, size_t least_own) const {
    const Node* root = find(scope, {}).node;
    if (root == nullptr) return {};
    std::vector<const Node*> leaves;
    for (std::vector<const Node*> unseen = {root}; !unseen.empty();) {
        const Node* node = unseen.back();
        unseen.pop_back();
        if (node->children.empty() && node != root) leaves.push_back(node);
        for (const auto& [key, child] : node->children) unseen.push_back(child.get());
    }
    std::ranges::sort(leaves, std::greater(), &Node::last_used);

    std::vector<Keys> prompts;
    std::unordered_set<const Node*> taken = {root};
    for (const Node* leaf : leaves) {
        if (prompts.size() == most) break;
        const Node* fork = leaf;
        while (!taken.contains(fork)) fork = fork->parent;
        if (fork != root && leaf->end() < fork->end() + least_own) continue;
        Keys& keys = prompts.emplace_back(leaf->end());
        for (const Node* node = leaf; node != root; node = node->parent) {
            std::ranges::copy(node->keys, keys.begin() + static_cast<ptrdiff_t>(node->start));
            taken.insert(node);
        }
    }
    return prompts;
}

Point PrefixTree::follow(Point from, KeySpan keys) {
    while (!keys.empty()) {
        if (from.position == from.node->end()) {
            const auto child = from.node->children.find(keys.front());
            if (child == from.node->children.end()) break;
            from.node = child->second.get();
        }
        const size_t shared = shared_length(KeySpan(from.node->keys).subspan(from.position - from.node->start), keys);
        from.position += shared;
        keys = keys.subspan(shared);
        if (from.position < from.node->end()) break;
    }
    return from;
}

Point PrefixTree::ancestor(Node* node, size_t position) {
    while (node->parent != nullptr && position <= node->start) node = node->parent;
    return {node, position};
}

Node& PrefixTree::node_at(Point point) const {
    Node& lower = *point.node;
    if (point.position == lower.end()) return lower;
    const size_t count = point.position - lower.start;
    const auto cut = lower.keys.begin() + static_cast<ptrdiff_t>(count);
    std::unique_ptr<Node>& link = lower.parent->children.at(lower.keys.front());

    auto upper = std::make_unique<Node>();
    upper->parent = std::exchange(lower.parent, upper.get());
    upper->start = std::exchange(lower.start, point.position);
    upper->keys.assign(lower.keys.begin(), cut);
    upper->rows = lower.rows.slice(0, count * row_bytes_);
    upper->last_used = lower.last_used;
    lower.keys = Keys(cut, lower.keys.end());
    lower.rows = lower.rows.slice(upper->rows.size, lower.rows.size - upper->rows.size);
    upper->children[lower.keys.front()] = std::move(link);
    link = std::move(upper);
    return *link;
}

Node& PrefixTree::add_leaf(Point point, KeySpan keys, store::Blob rows) const {
    auto leaf = std::make_unique<Node>();
    leaf->parent = &node_at(point);
    leaf->start = point.position;
    leaf->keys.assign(keys.begin(), keys.end());
    leaf->rows = std::move(rows);
    std::unique_ptr<Node>& link = leaf->parent->children[keys.front()];
    link = std::move(leaf);
    return *link;
}

Node* PrefixTree::remove_leaf(Node& leaf) {
    Node* parent = leaf.parent;
    if (parent != nullptr) {
        parent->children.erase(Key{leaf.keys.front()});
    } else {
        roots_.erase(scopes_.extract(&leaf).mapped());
    }
    return parent;
}

}  // namespace reprise::cache
