#include "explain/sent.h"

#include <bit>

#include "explain/text.h"

namespace reprise::explain {
namespace {

constexpr size_t kStride = 512;

}  // namespace

void Sent::hash_prefixes() {
    prefix_hashes.resize(std::min(prefix_hashes.size(), keys.size() / kStride));
    while (prefix_hashes.size() < keys.size() / kStride) {
        const KeySpan next = KeySpan(keys).subspan(prefix_hashes.size() * kStride, kStride);
        prefix_hashes.push_back(hash_of(std::as_bytes(next), prefix_hashes.empty() ? 0 : prefix_hashes.back()));
    }
}

size_t Sent::shares(const Sent& other) const {
    const size_t same =
        kStride * (std::ranges::mismatch(prefix_hashes, other.prefix_hashes).in1 - prefix_hashes.begin());
    return same + shared_length(KeySpan(keys).subspan(same), KeySpan(other.keys).subspan(same));
}

size_t Sent::bytes() const {
    return sizeof(Sent) + adapters.size() + (keys.capacity() + prefix_hashes.capacity()) * sizeof(Key) +
           outline.bytes();
}

// Every run that counts holds a whole block of `before`, so only those are indexed.
size_t repeated_keys(KeySpan before, KeySpan now) {
    constexpr size_t kBlock = 6;
    constexpr size_t kShortestRun = 2 * kBlock;
    if (before.size() < kShortestRun || now.size() < kShortestRun) return 0;
    std::vector<uint32_t> starts(std::bit_ceil(before.size()), 0);
    const auto start_of = [&](KeySpan keys) -> uint32_t& {
        uint64_t hash = 0;
        for (const Key key : keys.first(kBlock)) hash = (hash + static_cast<uint64_t>(key)) * 0x9e3779b97f4a7c15;
        return starts[(hash >> 32) & (starts.size() - 1)];
    };
    // Backwards, so that of equal blocks the first is kept, which has the longest run after it.
    for (size_t block = before.size() / kBlock; block-- > 0;)
        start_of(before.subspan(block * kBlock)) = static_cast<uint32_t>(block * kBlock);

    size_t repeated = 0;
    size_t counted_to = 0;
    for (size_t at = 0; at + kBlock <= now.size(); ++at) {
        const size_t start = start_of(now.subspan(at));
        const size_t ahead = shared_length(before.subspan(start), now.subspan(at));
        if (ahead < kBlock) continue;
        size_t behind = 0;
        while (behind < std::min(start, at - counted_to) && before[start - behind - 1] == now[at - behind - 1])
            ++behind;
        if (behind + ahead < kShortestRun) continue;
        repeated += behind + ahead;
        counted_to = at + ahead;
        at = counted_to - 1;
    }
    return repeated;
}

}  // namespace reprise::explain
