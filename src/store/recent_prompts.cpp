#include "store/recent_prompts.h"

#include <algorithm>
#include <set>

namespace reprise::store {
namespace {

// The rows entries from `tip` up to its root, or to the first that is in `known`.
std::vector<DiskStore::Entry> ancestry(DiskStore& disk, const std::string& tip, const std::set<std::string>& known) {
    std::vector<DiskStore::Entry> entries;
    disk.use_index([&](Database& index) {
        for (std::string name = tip; !name.empty() && !known.contains(name);) {
            const std::string current = std::exchange(name, "");
            index.run("SELECT parent, start, keys FROM entries WHERE name = ?", {current}, [&](Database::Row row) {
                const auto start = static_cast<size_t>(row.integer(1));
                // A damaged index could lead in a circle.
                if (!entries.empty() && start >= entries.back().start) return;
                entries.push_back({current, start, start + static_cast<size_t>(row.integer(2))});
                name = row.text(0);
            });
        }
    });
    return entries;
}

// Empty unless the entries are whole and belong under `root`, which only their names can show.
Keys keys_along(DiskStore& disk, const Digest& root, const std::vector<DiskStore::Entry>& entries) {
    Keys keys;
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
        if (entry->start > keys.size()) return {};
        keys.resize(entry->start);
        disk.read(entry->name, [&](RecordReader& file) {
            file.expect(RecordType::keys);
            std::ranges::copy(file.read_keys(), std::back_inserter(keys));
        });
        if (keys.size() == entry->start) return {};
        if (PrefixNames names(root, keys); entry->start == 0 && DiskStore::rows_name(names, 0) != entry->name)
            return {};
    }
    return keys;
}

}  // namespace

std::vector<Keys> recent_prompts(DiskStore& disk, const Digest& root, size_t most, size_t least_own) {
    constexpr size_t kMostSearched = 512;
    std::vector<Keys> prompts;
    std::set<std::string> known;
    for (const DiskStore::Conversation& conversation : disk.conversations(kMostSearched)) {
        if (prompts.size() == most) break;
        const std::vector<DiskStore::Entry> own = ancestry(disk, conversation.tip, known);
        if (own.empty() || (own.back().start > 0 && own.front().end < own.back().start + least_own)) continue;
        for (const DiskStore::Entry& entry : own) known.insert(entry.name);
        if (Keys keys = keys_along(disk, root, ancestry(disk, conversation.tip, {})); !keys.empty())
            prompts.push_back(std::move(keys));
    }
    return prompts;
}

}  // namespace reprise::store
