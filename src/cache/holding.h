// What the cache can say about itself, for explaining a miss and for /metrics.
#pragma once

#include <cstddef>

namespace reprise::cache {

// The counts are since the process started.
struct TierUsage {
    size_t bytes = 0;
    size_t budget = 0;
    size_t evictions = 0;
    size_t refusals = 0;  // of state that there was no room for

    size_t shortages() const { return evictions + refusals; }
};

// What it held of a prompt as the request started. Positions are counts of keys.
struct Holding {
    size_t rows = 0;              // in either tier
    size_t on_disk = 0;           // where the disk alone would have let it resume
    size_t evicted_snapshot = 0;  // the last place on its path where memory had one and gave it up
    size_t chunk = 1;             // it can resume only at multiples of this

    // What keeping it takes.
    size_t row_bytes = 0;
    size_t snapshot_bytes = 0;
    size_t new_snapshots = 0;

    TierUsage memory;
    TierUsage disk;
};

}  // namespace reprise::cache
