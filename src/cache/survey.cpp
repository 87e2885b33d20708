#include "cache/survey.h"

#include <algorithm>

namespace reprise::cache {

std::vector<Branch> branches_of(std::vector<Keys> prompts) {
    // The longest first, so that each trunk is drawn whole and a prefix of another adds nothing.
    std::ranges::sort(prompts,
                      [](const Keys& a, const Keys& b) { return a.size() != b.size() ? a.size() > b.size() : a < b; });
    std::vector<Branch> branches;
    for (Keys& keys : prompts) {
        Branch added = {std::move(keys)};
        for (size_t index = 0; index < branches.size(); ++index) {
            const size_t shared = shared_length(branches[index].keys, added.keys);
            if (shared <= added.fork) continue;
            added.parent = index;
            added.fork = shared;
        }
        if (added.parent && added.keys.size() < added.fork + kShortestBranch) continue;
        // Below its parent, after all that leaves the parent later, so that no lines cross.
        size_t place = added.parent ? *added.parent + 1 : branches.size();
        while (place < branches.size() && branches[place].fork >= added.fork) ++place;
        for (Branch& branch : branches) {
            if (branch.parent && *branch.parent >= place) ++*branch.parent;
        }
        branches.insert(branches.begin() + static_cast<ptrdiff_t>(place), std::move(added));
    }
    return branches;
}

void mark_memory(std::vector<Branch>& branches, const PrefixCache& cache, const Scope& scope) {
    for (Branch& branch : branches) {
        const Path path = cache.path(scope, branch.keys);
        branch.in_memory = path.rows.empty() ? 0 : path.rows.back().end();
        for (const Snapshot& snapshot : path.snapshots) {
            if (snapshot.position > branch.fork) branch.snapshots.push_back({snapshot.position, snapshot.role});
        }
    }
}

void mark_disk(std::vector<Branch>& branches, store::DiskStore& disk, const store::Digest& root) {
    for (Branch& branch : branches) {
        const store::DiskStore::Chain chain = disk.find(root, branch.keys);
        branch.on_disk = chain.covered();
        for (const store::DiskStore::Entry& snapshot : chain.snapshots) {
            if (snapshot.end <= branch.fork) continue;
            auto mark = std::ranges::lower_bound(branch.snapshots, snapshot.end, {}, &Branch::Mark::position);
            if (mark == branch.snapshots.end() || mark->position != snapshot.end)
                mark = branch.snapshots.insert(mark, {snapshot.end});
            mark->on_disk = true;
        }
    }
}

}  // namespace reprise::cache
