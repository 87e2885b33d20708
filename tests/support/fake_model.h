// A model whose state is a hash of the keys so far, so that a test can tell whether any cached byte is right.
#pragma once

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "cache/placement.h"
#include "cache/prefix_cache.h"

namespace reprise::test {

// NOLINTNEXTLINE(bugprone-random-generator-seed): tests repeat
inline std::mt19937 seeded(unsigned seed) { return std::mt19937(seed); }

inline size_t below(size_t limit, std::mt19937& random) { return random() % limit; }

// `count` keys that no other `name` gives.
inline Keys text(Key name, size_t count) {
    Keys keys(count);
    std::iota(keys.begin(), keys.end(), name * 1'000'000);
    return keys;
}

inline Keys operator+(Keys a, const Keys& b) {
    a.insert(a.end(), b.begin(), b.end());
    return a;
}

inline Keys prefix(const Keys& keys, size_t count) {
    return {keys.begin(), keys.begin() + static_cast<ptrdiff_t>(count)};
}

struct FakeModel {
    size_t row_bytes = 64;
    size_t snapshot_bytes = 0;  // none for a transformer

    cache::StateShape shape() const { return {row_bytes, snapshot_bytes > 0}; }

    // Element i is the state after i keys.
    static std::vector<uint64_t> states(const Scope& scope, KeySpan keys) {
        std::vector<uint64_t> all = {scope.size() + 1};
        for (const Key key : keys)
            all.push_back((all.back() ^ static_cast<uint64_t>(key) ^ (all.back() >> 29)) * 0x9e3779b97f4a7c15 + 1);
        return all;
    }

    static void spell(uint64_t state, std::span<std::byte> bytes) {
        for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>((state >> (i % 8 * 8)) + i / 8);
    }

    bool append(cache::PrefixCache& cache, cache::PrefixCache::Cursor& cursor, const Scope& scope, KeySpan keys) const {
        const std::vector<uint64_t> all = states(scope, keys);
        return cache.append(cursor, keys.subspan(cursor.position()),
                            [&](size_t first, size_t count, std::span<std::byte> rows) {
                                for (size_t i = 0; i < count; ++i)
                                    spell(all[first + i + 1], rows.subspan(i * row_bytes, row_bytes));
                            });
    }

    // Of the state after all of `keys`.
    bool snapshot(cache::PrefixCache& cache, cache::PrefixCache::Cursor& cursor, const Scope& scope, KeySpan keys,
                  cache::Role role, size_t gap) const {
        const auto state = cache.reserve_snapshot(snapshot_bytes, role, gap);
        if (!state) return false;
        spell(states(scope, keys).back(), state->bytes());
        cache.add_snapshot(cursor, {keys.size(), *state, role});
        return true;
    }

    // Computes a prompt as the engine would, and returns how many keys that took.
    size_t serve(cache::PrefixCache& cache, const Keys& keys, const std::vector<size_t>& message_starts = {}) const {
        const cache::Match match = cache.match({}, KeySpan(keys).first(keys.size() - 1));
        auto cursor = cache.open({}, KeySpan(keys).first(match.resume), true);
        size_t last = match.resume;
        for (const auto [position, role] :
             cache::place_snapshots({match.resume, keys.size(), message_starts, {&match.shared, 1}}, {})) {
            if (snapshot_bytes == 0 || !append(cache, cursor, {}, KeySpan(keys).first(position))) break;
            if (snapshot(cache, cursor, {}, KeySpan(keys).first(position), role, position - last)) last = position;
        }
        append(cache, cursor, {}, keys);
        return keys.size() - match.resume;
    }

    testing::AssertionResult holds_only_right_state(const cache::PrefixCache& cache, const Scope& scope,
                                                    KeySpan keys) const {
        const std::vector<uint64_t> all = states(scope, keys);
        const auto is = [](uint64_t state, std::span<const std::byte> bytes) {
            std::vector<std::byte> expected(bytes.size());
            spell(state, expected);
            return std::ranges::equal(expected, bytes);
        };
        const cache::Path path = cache.path(scope, keys);
        size_t end = 0;
        for (const cache::Rows& rows : path.rows) {
            if (rows.first != end || rows.bytes.size != rows.count * row_bytes)
                return testing::AssertionFailure() << "a gap at " << end;
            for (size_t i = 0; i < rows.count; ++i) {
                if (!is(all[++end], rows.bytes.bytes().subspan(i * row_bytes, row_bytes)))
                    return testing::AssertionFailure() << "wrong row " << end - 1;
            }
        }
        for (const cache::Snapshot& saved : path.snapshots) {
            if (saved.position > end || saved.state.size != snapshot_bytes ||
                !is(all[saved.position], saved.state.bytes())) {
                return testing::AssertionFailure() << "a wrong snapshot at " << saved.position;
            }
        }
        const size_t resume = snapshot_bytes == 0 ? end : path.snapshots.empty() ? 0 : path.snapshots.back().position;
        const cache::Match match = cache.match(scope, keys);
        if (match.shared != end || match.resume != resume)
            return testing::AssertionFailure() << "match() disagrees with path()";
        return testing::AssertionSuccess();
    }
};

constexpr FakeModel kTransformer = {64, 0};
constexpr FakeModel kHybrid = {64, 4096};
constexpr FakeModel kRecurrent = {0, 4096};

}  // namespace reprise::test
