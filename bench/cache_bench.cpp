// Measures the cache alone, with no model: its buffers are allocated but never touched.
//
//     cache-bench                      the time of a look-up, among few conversations and many
//     cache-bench TRACE GIB [GIB...]   the tokens that each eviction policy would compute, within each budget
#include <chrono>
#include <cstdio>
#include <limits>

#include "cache/placement.h"
#include "cache/prefix_cache.h"
#include "traces.h"

namespace reprise::bench {
namespace {

using namespace cache;

struct StateSizes {
    const char* name;
    size_t row;
    size_t snapshot;
};

constexpr StateSizes kModels[] = {{"Qwen3.5-2B", 12 << 10, 19 << 20}, {"Qwen3.5-27B", 64 << 10, 150 << 20}};

// Serves one prompt as the engine would, and returns the keys computed.
size_t serve(PrefixCache& cache, size_t snapshot_bytes, KeySpan keys, std::span<const size_t> message_starts) {
    const Match match = cache.match({}, keys.first(keys.size() - 1));
    PrefixCache::Cursor cursor = cache.open({}, keys.first(match.resume), true);
    const auto record = [&](size_t end) {
        return cache.append(cursor, keys.subspan(cursor.position(), end - cursor.position()),
                            [](size_t, size_t, auto) {});
    };
    size_t last = match.resume;
    for (const auto [position, role] :
         place_snapshots({match.resume, keys.size(), message_starts, {&match.shared, 1}}, {})) {
        if (!record(position)) break;
        if (auto state =
                cache.reserve_snapshot(snapshot_bytes, role, position - (role >= Role::turn ? match.resume : last))) {
            cache.add_snapshot(cursor, {position, *state, role});
            last = position;
        }
    }
    return keys.size() - match.resume;
}

// The traces hide where messages start. The next turn shares a prompt's whole blocks, so one is put after the last.
size_t play(const std::vector<TracedRequest>& trace, StateSizes sizes, size_t budget, EvictionPolicy policy) {
    PrefixCache cache({sizes.row, true}, budget, policy);
    size_t computed = 0;
    int64_t serial = 0;
    for (const TracedRequest& request : trace) {
        Keys keys = request.keys(serial++);
        const size_t whole = request.length / request.block_size * request.block_size;
        keys.resize(std::min(keys.size(), whole + 4));
        const size_t start = std::min(whole, keys.size() - 1);
        computed += serve(cache, sizes.snapshot, keys, {&start, 1}) + request.length - keys.size();
    }
    return computed;
}

void compare_policies(const std::vector<TracedRequest>& trace, std::span<char*> budgets) {
    constexpr double kNever = 1e200;
    constexpr EvictionPolicy kUsual;
    const std::pair<const char*, EvictionPolicy> policies[] = {
        {"plain LRU", {1e-9, kNever, kNever, kNever}},
        {"default", {}},
        {"horizon 0.5", {.horizon = 0.5}},
        {"horizon 8", {.horizon = 8}},
        {"inner chances / 10",
         {.boundary_chance = kUsual.boundary_chance / 10, .filler_chance = kUsual.filler_chance / 10}},
        {"inner chances x 10",
         {.boundary_chance = kUsual.boundary_chance * 10, .filler_chance = kUsual.filler_chance * 10}},
    };
    const auto unlimited = static_cast<double>(play(trace, {"", 0, 0}, std::numeric_limits<size_t>::max(), {}));
    std::printf("%zu requests; an unlimited cache computes %.0f tokens. As a multiple of that:\n", trace.size(),
                unlimited);
    for (const StateSizes& model : kModels) {
        for (const auto& [name, policy] : policies) {
            std::printf("%-12s %-20s", model.name, name);
            for (const char* budget : budgets) {
                std::printf("  %s GiB: %.2f", budget,
                            static_cast<double>(play(trace, model, std::stoul(budget) << 30, policy)) / unlimited);
            }
            std::printf("\n");
        }
    }
}

// Conversations of 8,000 keys that share a system prompt of 2,000. A look-up is a match and a cursor opened and closed.
void time_look_ups() {
    constexpr int kLookUps = 20'000;
    for (const int count : {100, 1000, 10'000}) {
        PrefixCache cache({0, true}, std::numeric_limits<size_t>::max());
        const auto conversation = [](Key number) {
            Keys keys(8000, number);
            std::fill_n(keys.begin(), 2000, -1);
            return keys;
        };
        for (int number = 0; number < count; ++number) serve(cache, 0, conversation(number), {});
        std::vector<Keys> asked(100);
        for (size_t i = 0; i < asked.size(); ++i) asked[i] = conversation(static_cast<Key>(i) * count / 100);
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < kLookUps; ++i) {
            const KeySpan keys = asked[i % asked.size()];
            cache.open({}, keys.first(cache.match({}, keys).resume));
        }
        const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
        std::printf("%5d conversations: %.1f microseconds a look-up\n", count, time.count() / kLookUps);
    }
}

}  // namespace
}  // namespace reprise::bench

int main(int argc, char** argv) try {
    using namespace reprise::bench;
    argc < 3 ? time_look_ups() : compare_policies(read_trace(argv[1]), {argv + 2, argv + argc});
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
