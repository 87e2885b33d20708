// Moves a cache's rows and snapshots to and from the records of a file.
#pragma once

#include <vector>

#include "cache/prefix_cache.h"
#include "store/record_file.h"

namespace reprise::cache {

void write_keys(store::RecordWriter& file, size_t first, KeySpan keys);
void write_rows(store::RecordWriter& file, const Rows& rows);
void write_snapshot(store::RecordWriter& file, const Snapshot& snapshot);

// The part of `rows` from key `first` on.
Rows rows_from(const Rows& rows, size_t first);

// Adds the state in records to the cache along one prompt. What does not fit, or does not join on, is left out.
// Throws store::DamagedFile; whatever was added before that was checked and is right.
class RecordLoader {
public:
    // `cache` and `keys` must outlive this.
    RecordLoader(PrefixCache& cache, const Scope& scope, KeySpan keys);

    // Reads the payload of a rows or snapshot record.
    void load(store::RecordReader& file, const store::RecordHead& head);
    // Rows from here on are not wanted, or belong to another prompt.
    void stop_at(size_t end) { end_ = std::min(end, keys_.size()); }
    size_t position() const { return cursor_.position(); }

private:
    void load_rows(store::RecordReader& file, const store::RecordHead& head);
    void load_snapshot(store::RecordReader& file, const store::RecordHead& head);

    PrefixCache& cache_;
    KeySpan keys_;
    size_t end_;
    PrefixCache::Cursor cursor_;
    std::vector<std::byte> payload_;
};

}  // namespace reprise::cache
