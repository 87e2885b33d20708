#include "support/fake_model.h"

namespace reprise::test {
namespace {

using namespace cache;

size_t waste_at(size_t branch, const Prefill& prefill, const std::vector<Placement>& plan) {
    const auto after = std::ranges::upper_bound(plan, branch, {}, &Placement::position);
    return branch - (after == plan.begin() ? prefill.begin : std::prev(after)->position);
}

TEST(Placement, BoundsTheWasteOfEveryBranchWhenSnapshotsAreCheap) {
    std::mt19937 random = seeded(1);
    for (int round = 0; round < 200; ++round) {
        const size_t end = 1 + below(6000, random);
        const size_t begin = below(2, random) * below(end, random);
        std::vector<size_t> starts;
        for (size_t start = 0; start < end; start += 4 + below(900, random)) starts.push_back(start);
        const size_t seen = begin + below(end - begin, random);
        const Prefill prefill = {begin, end, starts, {&seen, 1}};
        const std::vector<Placement> plan = place_snapshots(prefill, {});

        for (size_t branch = begin; branch < end; ++branch) {
            ASSERT_LE(waste_at(branch, prefill, plan), std::min<size_t>(512, 16 + (end - branch) / 4))
                << branch << " of " << end;
        }
        for (const size_t start : starts) {
            if (start < begin + 3 || start + 5 >= end) continue;
            // From the last token of the message before to the end of a long header.
            for (size_t branch = start - 3; branch <= start + 5 && start > 8; ++branch)
                ASSERT_LE(waste_at(branch, prefill, plan), 8);
        }
        ASSERT_LE(waste_at(seen, prefill, plan), 8);
        ASSERT_EQ(waste_at(end - 1, prefill, plan), 0);
    }
}

TEST(Placement, TakesFewerWhenTheyAreDearButKeepsEveryBoundary) {
    const std::vector<size_t> starts = {0, 1000, 3000, 7995};
    const Prefill prefill = {0, 8000, starts, {}};
    const Costs cheap = {.token = 1e-3, .pass = 1e-2, .snapshot = 3e-3};
    const Costs dear = {.token = 1e-3, .pass = 1e-2, .snapshot = 4e-2};
    const std::vector<Placement> plan = place_snapshots(prefill, dear);
    EXPECT_EQ(place_snapshots(prefill, cheap), place_snapshots(prefill, {}));
    EXPECT_LT(dear.snapshot * static_cast<double>(plan.size()), 0.05 * dear.token * 8000);
    EXPECT_GT(plan.size(), 4);
    for (const size_t start : {1000, 3000, 7995}) EXPECT_LE(waste_at(start, prefill, plan), 8);
}

TEST(Placement, ADeviceKeepsTheSystemPromptAndTheTurnAndThinsTheRest) {
    std::vector<size_t> starts;
    for (size_t start = 0; start < 8000; start += 200) starts.push_back(start);
    starts.push_back(7995);
    const Prefill prefill = {0, 8000, starts, {}};
    const Costs gpu = {.token = 5e-5, .pass = 3e-3, .snapshot = 4e-3, .splits = true, .on_device = true};
    const std::vector<Placement> plan = place_snapshots(prefill, gpu);
    EXPECT_LE(plan.size(), 6);
    EXPECT_LE(waste_at(200, prefill, plan), 8);
    EXPECT_LE(waste_at(7995, prefill, plan), 8);
    EXPECT_LT(waste_at(6000, prefill, plan), 2400);
}

TEST(Placement, AGrowingAnswerKeepsFewFillersYetBoundsTheWaste) {
    std::vector<size_t> fillers = {0};
    for (size_t end = 16; end <= 4000; end += 16) {
        fillers.push_back(end);
        shed_fillers(fillers);
        for (size_t i = 1; i < fillers.size(); ++i)
            ASSERT_LE(fillers[i] - fillers[i - 1], allowed_waste(end - fillers[i]));
    }
    EXPECT_LT(fillers.size(), 40);
}

}  // namespace
}  // namespace reprise::test
