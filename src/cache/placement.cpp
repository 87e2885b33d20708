#include "cache/placement.h"

#include <algorithm>
#include <map>

namespace reprise::cache {
namespace {

constexpr size_t kLeastGap = 16;
constexpr size_t kMostGap = 512;

// Prompts part a little before a message starts (its predecessor's text grew, which changes the last token and the
// closing marks) or a little after (the header is the same). This far before serves both within kNearEnough.
constexpr size_t kBeforeMessage = 3;
// The next prompt to branch here may differ a token or two sooner.
constexpr size_t kBeforeBranch = 2;

using Plan = std::map<size_t, Role>;

Plan required(const Prefill& prefill) {
    Plan plan;
    const auto add = [&](size_t mark, size_t back, Role role) {
        if (mark <= prefill.begin + back || mark - back >= prefill.end) return;
        Role& planned = plan[mark - back];
        planned = std::max(planned, role);
    };
    // A message that starts this close to the end is the header of the answer.
    const auto opens_answer = [&](size_t start) { return start + 2 * kNearEnough >= prefill.end; };
    const bool is_chat = !prefill.message_starts.empty() && opens_answer(prefill.message_starts.back());
    // The last token is always computed again, for its logits.
    add(prefill.end, 1, is_chat ? Role::end : Role::turn);
    bool first = true;
    for (const size_t start : prefill.message_starts) {
        if (start <= kNearEnough) continue;
        if (is_chat && start == prefill.message_starts.back()) {
            add(start, kBeforeMessage, Role::turn);
        } else {
            // What comes before the second message is usually a system prompt, which other chats will share.
            add(start, kBeforeMessage, first ? Role::branch : Role::boundary);
        }
        first = false;
    }
    for (const size_t branch : prefill.branches) {
        const auto after = plan.upper_bound(branch);
        const size_t before = after == plan.begin() ? prefill.begin : std::prev(after)->first;
        if (before + kNearEnough < branch) {
            add(branch, kBeforeBranch, Role::branch);
        } else if (before > prefill.begin && plan[before] == Role::boundary) {
            plan[before] = Role::branch;
        }
    }
    return plan;
}

std::vector<size_t> fillers(const Prefill& prefill, const Plan& plan, size_t stretch) {
    std::vector<size_t> positions;
    for (auto next = plan.rbegin(); next != plan.rend(); ++next) {
        const size_t floor = std::next(next) != plan.rend() ? std::next(next)->first : prefill.begin;
        // The worst branch is one key short of a snapshot.
        const auto gap_before = [&](size_t position) {
            return (allowed_waste(prefill.end - position + 1) + 1) * stretch;
        };
        for (size_t position = next->first; position - floor > gap_before(position);) {
            position -= gap_before(position);
            positions.push_back(position);
        }
    }
    return positions;
}

// Keeps the turns and branches that save anything, and at most `boundaries` others, evenly spread.
void thin(Plan& plan, const Prefill& prefill, size_t boundaries) {
    const size_t least_gap = (prefill.end - prefill.begin) / (boundaries + 1);
    size_t before = prefill.begin;
    std::erase_if(plan, [&](const Plan::value_type& planned) {
        const auto [position, role] = planned;
        const bool is_kept =
            role >= Role::turn ? position > kLeastGap : role == Role::boundary && position - before > least_gap;
        if (is_kept) before = position;
        return !is_kept;
    });
}

}  // namespace

size_t allowed_waste(size_t distance_to_end) { return std::min(kMostGap, kLeastGap + distance_to_end / 4); }

std::vector<Placement> place_snapshots(const Prefill& prefill, const Costs& costs) {
    constexpr size_t kLongPrefill = 4096;
    constexpr double kUnnoticed = 0.005;  // seconds
    Plan plan = required(prefill);
    const size_t length = prefill.end - prefill.begin;
    const double share = length >= kLongPrefill ? 0.04 : 0.12;
    const double allowance = kUnnoticed + share * (costs.pass + costs.token * static_cast<double>(length));
    const double each = costs.snapshot + (costs.splits ? costs.pass : 0);
    if (costs.on_device) thin(plan, prefill, static_cast<size_t>(allowance / std::max(each, 1e-9)));
    // Many short messages must not leave a long one with no snapshots at all.
    const double for_fillers = std::max(allowance - each * static_cast<double>(plan.size()), allowance / 3);

    std::vector<size_t> between = fillers(prefill, plan, 1);
    // Below this, noise in the measurements would decide, and the same prompt would not always get the same snapshots.
    constexpr double kTooCheapToWeigh = 0.001;
    for (size_t stretch = 2; each >= kTooCheapToWeigh && each * static_cast<double>(between.size()) > for_fillers;
         stretch += stretch / 2) {
        between = fillers(prefill, plan, stretch);
    }
    for (const size_t position : between) plan.emplace(position, Role::filler);

    std::vector<Placement> placements;
    for (const auto& [position, role] : plan) placements.push_back({position, role});
    return placements;
}

size_t answer_interval(const Costs& costs) {
    constexpr double kShare = 0.01;
    constexpr double kUnnoticed = 0.0005;  // seconds
    size_t interval = kLeastGap;
    while (interval < kMostGap && costs.snapshot > kUnnoticed + kShare * costs.pass * static_cast<double>(interval))
        interval *= 2;
    return interval;
}

std::vector<size_t> shed_fillers(std::vector<size_t>& fillers) {
    std::vector<size_t> shed;
    for (size_t i = 1; i + 1 < fillers.size();) {
        if (fillers[i + 1] - fillers[i - 1] <= allowed_waste(fillers.back() - fillers[i + 1])) {
            shed.push_back(fillers[i]);
            fillers.erase(fillers.begin() + static_cast<ptrdiff_t>(i));
        } else {
            ++i;
        }
    }
    return shed;
}

}  // namespace reprise::cache
