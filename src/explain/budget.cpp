#include "explain/budget.h"

#include <algorithm>
#include <bit>

namespace reprise::explain {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

size_t bytes_of(size_t keys, size_t snapshots, const cache::Holding& holding) {
    constexpr size_t kOverhead = 8192;  // of a buffer or a file
    const size_t for_snapshots = holding.snapshot_bytes > 0 ? snapshots * (holding.snapshot_bytes + kOverhead) : 0;
    return keys * (holding.row_bytes + sizeof(Key)) + kOverhead + for_snapshots;
}

}  // namespace

size_t demand_of_prompt(const Sent& sent) {
    return bytes_of(sent.prompt - sent.reused, sent.holding.new_snapshots, sent.holding);
}

size_t demand_of_answer(const Sent& sent, size_t generated) {
    return 2 * bytes_of(generated + kAnswerHeader, 2 + 2 * std::bit_width(generated / 16), sent.holding);
}

size_t bytes_to_keep(size_t keys, const cache::Holding& holding) { return bytes_of(keys, 3, holding); }

std::optional<Budget> budget_to_keep(const Sent& was, const Sent& now, size_t keys) {
    const cache::Holding& holding = now.holding;
    // Both tiers give up the least recently used, so what came since must fit beside it.
    const size_t own = bytes_to_keep(keys, holding);
    const size_t since = now.demand_before - was.demand_before;
    const size_t needed = own + since;
    // What is read from disk must fit in memory.
    const bool is_for_disk = holding.disk.shortages() > was.holding.disk.shortages() && holding.on_disk < keys &&
                             2 * own <= holding.memory.budget;
    if (is_for_disk) return Budget{"--cache-disk", mebibytes_for(std::max(needed, holding.disk.budget))};
    const bool is_only_on_disk = holding.on_disk >= keys;
    if (holding.memory.shortages() == was.holding.memory.shortages() && !is_only_on_disk) return std::nullopt;
    // But an older snapshot can outlast a newer one that saves less, and nothing is evicted if everything fits.
    const size_t with_snapshots = std::max(needed, std::min(2 * needed, now.demand_before));
    return Budget{"--cache-ram",
                  mebibytes_for(std::max(holding.snapshot_bytes > 0 ? with_snapshots : needed, holding.memory.budget))};
}

size_t mebibytes_for(size_t bytes) { return (bytes + bytes / 4) / kMiB + 1; }

}  // namespace reprise::explain
