#include "explain/journal.h"

#include "support/fake_chat.h"

namespace reprise::test {
namespace {

using namespace explain;

std::shared_ptr<Sent> prompt(const std::vector<std::string>& texts) { return std::make_shared<Sent>(chat(texts)); }

std::optional<Advice> finish(Journal& journal, const Scope& owner, Diagnosis diagnosis = {}) {
    Record record = {.state = Record::State::done, .prompt = 100, .computed = 100, .seconds_computing = 2};
    record.diagnosis = std::make_shared<Diagnosis>(std::move(diagnosis));
    return journal.write(owner, record);
}

TEST(Journal, StaysWithinItsBudgetHoweverManyOwnersThereAre) {
    constexpr size_t kBudget = size_t{1} << 20;
    Journal journal(kBudget);
    for (unsigned owner = 0; owner < 2000; ++owner) {
        finish(journal, std::to_string(owner));
        journal.remember(std::to_string(owner), prompt({prose(owner, owner % 100 == 0 ? 30'000 : 100)}));
        ASSERT_LE(journal.bytes(), kBudget);
    }
    EXPECT_GT(journal.bytes(), kBudget / 2);
}

TEST(Journal, ABusyOwnerDoesNotPushOutAQuietOne) {
    Journal journal(size_t{1} << 20);
    journal.remember("quiet", prompt({prose(0, 1000)}));
    for (unsigned seed = 1; seed < 200; ++seed) journal.remember("busy", prompt({prose(seed, 1000)}));
    EXPECT_EQ(journal.prompts("quiet").size(), 1);
    EXPECT_LT(journal.prompts("busy").size(), 30);
}

TEST(Journal, KeepsOnePromptForEachConversation) {
    Journal journal;
    std::vector<std::string> texts = {"Help."};
    for (unsigned turn = 0; turn < 20; ++turn) {
        texts.push_back(prose(turn, 50));
        journal.remember("", prompt(texts));
        journal.remember("", prompt({"Help.", prose(99, 50)}));
    }
    EXPECT_EQ(journal.prompts("").size(), 2);
}

TEST(Journal, AMissOutlastsManyHits) {
    Journal journal;
    finish(journal, "", {Cause::evicted, 50});
    for (int request = 0; request < 300; ++request) finish(journal, "");
    const Overview overview = journal.overview("");
    EXPECT_EQ(overview.records.size(), Journal::kMostRecords);
    EXPECT_EQ(std::pair(overview.records.front().id, overview.records.back().id),
              std::pair(uint64_t{301}, uint64_t{1}));
    EXPECT_EQ(overview.totals.requests, 301);
}

TEST(Journal, AdvisesOnceWhenACauseRepeatsAndGoesOnCountingItsCost) {
    Journal journal;
    const Diagnosis miss = {Cause::no_snapshot, 50};
    EXPECT_FALSE(finish(journal, "ann", miss));
    EXPECT_FALSE(finish(journal, "bob", miss));
    EXPECT_FALSE(finish(journal, "ann", {Cause::evicted, 50}));
    EXPECT_TRUE(finish(journal, "ann", miss));
    EXPECT_FALSE(finish(journal, "ann", miss));
    const std::vector<Advice> advice = journal.overview("ann").advice;
    ASSERT_EQ(advice.size(), 1);
    EXPECT_EQ(std::tuple(advice[0].misses, advice[0].lost, advice[0].seconds), std::tuple(size_t{3}, size_t{150}, 3.0));
}

TEST(Journal, AdvisesTheLargestBudgetThatWasNeeded) {
    Journal journal;
    for (const size_t mebibytes : {20, 70, 30})
        finish(journal, "", {Cause::evicted, 50, {}, Budget{"--cache-ram", mebibytes}});
    EXPECT_TRUE(journal.overview("").advice.at(0).text.ends_with("--cache-ram 70."));
}

}  // namespace
}  // namespace reprise::test
