// Rows and snapshots in a folder that several processes may share: one file for each entry, and an index of them.
//
// An entry's name is a hash of its root and of the keys up to its first, so the entries form a radix tree that is
// walked by name and never needs splitting. The index is only a guide: a file names itself and is checksummed, so no
// damage to either can yield wrong state. Use one DiskStore for each thread. Methods throw std::runtime_error when the
// disk or the index refuses, and work again once it stops.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "store/database.h"
#include "store/hash.h"
#include "store/record_file.h"
#include "store/traces.h"

namespace reprise::store {

using Warn = std::function<void(const std::string& message)>;

class DiskStore {
public:
    using Time = store::Time;

    struct Entry {
        std::string name;
        size_t start = 0;
        size_t end = 0;  // of the part that matches the prompt; for a snapshot, both are its position
    };

    // What is stored along one prompt, in ascending order. The rows have no gaps.
    struct Chain {
        std::vector<Entry> rows;
        std::vector<Entry> snapshots;

        size_t covered() const { return rows.empty() ? 0 : rows.back().end; }
    };

    struct NewEntry {
        Entry entry;
        std::string parent;  // the rows that hold the key before it; empty at a root
        std::string model;   // a label for people
        size_t bytes = 0;    // of payload
        Time used;
    };

    struct Conversation {
        std::string tip;  // the name of its last rows
        std::string model;
        size_t tokens = 0;
        Time used;
    };

    struct Totals {
        size_t bytes = 0;
        size_t tokens = 0;
        size_t row_files = 0;
        size_t snapshots = 0;
    };

    DiskStore(const std::filesystem::path& folder, Warn warn);

    static std::string rows_name(PrefixNames& names, size_t start);
    static std::string snapshot_name(PrefixNames& names, size_t position);

    Chain find(const Digest& root, KeySpan keys);

    // Hands `read` the entry's records after its name. False if the entry is gone, or damaged, in which case its file
    // is removed with one warning. Either way it is listed by take_lost(), for drop() to take out of the index.
    bool read(const std::string& name, const std::function<void(RecordReader&)>& read);
    std::vector<std::string> take_lost() { return std::exchange(lost_, {}); }

    // Stores an entry, first evicting what was used before it to stay within `budget`. False if there is no such room,
    // or if another process has changed this part of the tree.
    bool add(const NewEntry& entry, size_t budget, const std::function<void(RecordWriter&)>& write);
    void touch(const std::vector<std::string>& names, Time used);
    // Removes an entry and all that depends on it.
    void drop(const std::string& name);
    // Removes as much of the end of a chain as no other rows depend on.
    void erase(const Chain& chain);

    // Evicts what was used before `cutoff`, and then the least recently used until the rest fits `budget`.
    void prune(size_t budget, Time cutoff = {});
    // Makes the files and the index agree again after a crash or damage.
    void sweep();
    // Reads everything, drops what is damaged, and returns how many entries were.
    size_t check();
    void clear();

    Totals totals();
    std::vector<Conversation> conversations(size_t most = SIZE_MAX);  // the most recent first
    size_t bytes();
    // By this DiskStore: entries evicted, and entries that there was no room for.
    size_t evictions() const { return evictions_; }
    size_t refusals() const { return refusals_; }
    // For the queries of other files. `use` is called again if the index turns out to be damaged.
    void use_index(const std::function<void(Database&)>& use);

private:
    template <class Body>
    auto with_index(const Body& body);
    void open_index();
    bool lists(const std::string& name);
    void remove_subtree(const std::string& name);
    bool make_room(size_t budget, Time used_before);
    std::filesystem::path path_of(const std::string& name) const;

    std::filesystem::path folder_;
    Warn warn_;
    std::optional<Database> index_;
    uint64_t index_inode_ = 0;
    std::vector<std::string> lost_;
    size_t evictions_ = 0;
    size_t refusals_ = 0;
};

}  // namespace reprise::store
