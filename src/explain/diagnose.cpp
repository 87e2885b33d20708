#include "explain/diagnose.h"

#include <algorithm>
#include <unordered_set>

#include "cache/placement.h"
#include "explain/blame.h"
#include "explain/budget.h"

namespace reprise::explain {
namespace {

using cache::kNearEnough;

struct Candidate {
    const Sent* sent = nullptr;
    size_t shared = 0;
    size_t likeness = 0;
};

// The newest of those that share most.
Candidate closest(const std::vector<Candidate>& candidates) {
    return candidates.empty() ? Candidate() : *std::ranges::max_element(candidates, {}, &Candidate::shared);
}

Diagnosis of_setting(std::string setting, size_t lost, const Candidate& earlier) {
    return {.cause = Cause::other_setting,
            .lost = lost,
            .setting = std::move(setting),
            .earlier = earlier.sent != nullptr ? earlier.sent->id : 0};
}

// The keys are the same as before, so it is the cache that falls short, if anything does.
Diagnosis of_cache(const Sent& now, const Candidate& earlier) {
    const cache::Holding& held = now.holding;
    const size_t seen = std::min(std::max(earlier.shared, held.rows), now.prompt - 1);
    if (seen <= now.reused + kNearEnough) return {};
    const size_t lost = seen - now.reused;
    if (!now.uses_cache) return of_setting("cache_prompt is false", lost, earlier);
    // State is then kept only for whole batches of a prompt.
    const size_t kept = held.chunk == 1 ? seen
                                        : std::min(seen, earlier.sent != nullptr ? earlier.sent->prompt : seen) /
                                              held.chunk * held.chunk;
    if (kept <= now.reused) return of_setting("--exact reuses only whole batches", lost, earlier);

    const Sent& was = earlier.sent != nullptr ? *earlier.sent : now;
    const bool was_refused = held.memory.refusals > was.holding.memory.refusals &&
                             lost > cache::allowed_waste(was.keys.size() - std::min(was.keys.size(), seen));
    const size_t had = std::max(held.evicted_snapshot, held.on_disk);
    const bool is_evicted = held.rows + kNearEnough < kept || had > now.reused + kNearEnough || was_refused;
    Diagnosis diagnosis = {.cause = is_evicted ? Cause::evicted : Cause::no_snapshot,
                           .lost = lost,
                           .earlier = earlier.sent != nullptr ? was.id : 0};
    if (is_evicted) diagnosis.budget = budget_to_keep(was, now, kept);
    return diagnosis;
}

// When a clock changes, every conversation with that system prompt is about as close, by keys. Its own has its
// messages.
void keep_likeliest(std::vector<Candidate>& candidates, const Sent& now) {
    constexpr size_t kAboutAsClose = 32;
    constexpr size_t kMost = 3;
    const size_t most_shared = closest(candidates).shared;
    std::erase_if(candidates, [&](const Candidate& one) {
        return one.shared + kAboutAsClose < most_shared || one.shared == one.sent->keys.size();
    });
    std::unordered_set<uint64_t> hashes;
    for (const Part& message : now.outline.messages) hashes.insert(message.hash);
    for (Candidate& candidate : candidates) {
        for (const Part& message : candidate.sent->outline.messages)
            candidate.likeness += hashes.contains(message.hash) ? message.text.size() + message.calls.size() : 0;
    }
    std::ranges::sort(candidates, std::greater(),
                      [](const Candidate& one) { return std::pair(one.likeness, one.sent->id); });
    candidates.resize(std::min(candidates.size(), kMost));
}

Diagnosis of_text(const Sent& now, std::vector<Candidate> candidates, const TextOf& text_of) {
    const size_t most_shared = closest(candidates).shared;
    const auto is_continued = [&](const Candidate& one) {
        return one.shared == most_shared && one.shared == one.sent->keys.size();
    };
    if (most_shared == now.prompt || std::ranges::any_of(candidates, is_continued)) return {};
    keep_likeliest(candidates, now);
    for (const Candidate& candidate : candidates) {
        if (Diagnosis diagnosis = blame(*candidate.sent, now, candidate.shared, text_of); diagnosis.is_miss())
            return diagnosis;
    }
    return {};
}

}  // namespace

Diagnosis diagnose(const Sent& now, std::span<const std::shared_ptr<const Sent>> earlier, const TextOf& text_of) {
    std::vector<Candidate> alike;
    std::vector<Candidate> with_other_adapters;
    for (const auto& sent : earlier)
        (sent->adapters == now.adapters ? alike : with_other_adapters).push_back({sent.get(), now.shares(*sent)});

    Diagnosis diagnosis = of_cache(now, closest(alike));
    Diagnosis changed = now.uses_cache ? of_text(now, alike, text_of) : Diagnosis();
    // The way back to a snapshot is part of what a change costs.
    if (diagnosis.cause == Cause::no_snapshot) changed.lost += diagnosis.lost;
    if (changed.is_miss() && changed.lost >= diagnosis.lost) diagnosis = std::move(changed);

    const Candidate other = closest(with_other_adapters);
    if (const size_t seen = std::min(other.shared, now.prompt - 1); seen > now.reused + diagnosis.lost + kNearEnough)
        diagnosis = of_setting("the adapters' scales", seen - now.reused, other);
    diagnosis.lost = std::min(diagnosis.lost, now.prompt - now.reused);
    return diagnosis;
}

}  // namespace reprise::explain
