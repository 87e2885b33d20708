#include "cache/survey.h"

#include "store/file.h"
#include "support/fake_model.h"

namespace reprise::test {
namespace {

TEST(Survey, BranchesComeDepthFirstWithoutStubsOrPrefixes) {
    const Keys trunk = text(1, 1000);
    const Keys early = prefix(trunk, 100) + text(2, 500);
    const std::vector<cache::Branch> branches =
        cache::branches_of({early, text(3, 700), prefix(early, 300) + text(4, 50), trunk,
                            prefix(trunk, 400) + text(5, 50), prefix(trunk, 500), prefix(trunk, 600) + text(6, 3)});
    using Row = std::tuple<std::optional<size_t>, size_t, size_t>;
    std::vector<Row> rows;
    rows.reserve(branches.size());
    for (const cache::Branch& branch : branches) rows.emplace_back(branch.parent, branch.fork, branch.keys.size());
    EXPECT_EQ(rows, (std::vector<Row>{{{}, 0, 1000}, {0, 400, 450}, {0, 100, 600}, {2, 300, 350}, {{}, 0, 700}}));
}

TEST(Survey, TheMostRecentPromptsAreReadBackFromMemory) {
    cache::PrefixCache cache(kTransformer.shape(), size_t{64} << 20);
    for (Key name = 2; name < 6; ++name) kTransformer.serve(cache, text(1, 700) + text(name, 100));
    kTransformer.serve(cache, text(1, 700) + text(3, 100));
    EXPECT_EQ(cache.tree().recent_prompts({}, 2, 24),
              (std::vector{text(1, 700) + text(3, 100), text(1, 700) + text(5, 100)}));
    EXPECT_TRUE(cache.tree().recent_prompts("another", 2, 24).empty());
}

TEST(Traces, OnlyTheLatestAreKeptAndClearingForgetsThem) {
    const store::TemporaryFolder folder;
    store::DiskStore disk(folder.path(), [](const std::string& warning) { ADD_FAILURE() << warning; });
    const auto traces = [&] {
        std::vector<store::Trace> all;
        disk.use_index([&](store::Database& index) { all = store::read_traces(index); });
        return all;
    };
    EXPECT_TRUE(traces().empty());
    disk.use_index([](store::Database& index) {
        for (uint64_t number = 0; number < store::kMostTraces + 5; ++number) store::add_trace(index, {~number}, {});
    });
    ASSERT_EQ(traces().size(), store::kMostTraces);
    EXPECT_EQ(traces().back().fingerprint, ~uint64_t{5});
    disk.clear();
    EXPECT_TRUE(traces().empty());
}

}  // namespace
}  // namespace reprise::test
