#include "cache/state_file.h"

#include "support/fake_model.h"
#include "support/files.h"

namespace reprise::test {
namespace {

using namespace cache;
using Outcome = StateFile::Outcome;

class StateFiles : public testing::Test {
protected:
    static constexpr FakeModel kModel = {8, 100};

    StateFiles() {
        PrefixCache cache(kModel.shape(), 1 << 20);
        for (const Keys& keys : branches) kModel.serve(cache, keys);
        save_state_file(path, cache, identity, branches);
    }

    void expect_whole(const fs::path& file) {
        const StateFile loaded = load_state_file(file, fresh, identity);
        EXPECT_EQ(loaded.outcome, Outcome::loaded);
        EXPECT_EQ(loaded.branches, branches);
        for (const Keys& keys : branches) {
            EXPECT_EQ(fresh.match({}, keys).shared, keys.size());
            EXPECT_EQ(fresh.match({}, keys).resume, keys.size() - 1);
            EXPECT_TRUE(kModel.holds_only_right_state(fresh, {}, keys));
        }
    }

    ScratchFolder folder;
    fs::path path = folder / "saved";
    Identity identity = {store::digest_of("model"), store::digest_of("vocabulary")};
    std::vector<Keys> branches = {text(1, 60), text(1, 50) + text(2, 20)};
    PrefixCache fresh{kModel.shape(), 1 << 20};
};

TEST_F(StateFiles, HoldEveryBranchWithItsSnapshots) { expect_whole(path); }

TEST_F(StateFiles, OfVersionOneStillOpen) { expect_whole("tests/data/version-1.state"); }

TEST_F(StateFiles, GiveOnlyTheirTokensToAnotherModelAndNothingToAnotherVocabulary) {
    const StateFile foreign = load_state_file(path, fresh, {store::digest_of("other"), identity.vocabulary});
    EXPECT_EQ(foreign.outcome, Outcome::tokens_only);
    EXPECT_EQ(foreign.branches, std::vector<Keys>{branches.front()});
    const StateFile alien = load_state_file(path, fresh, {identity.state, store::digest_of("other")});
    EXPECT_EQ(alien.outcome, Outcome::other_vocabulary);
    EXPECT_TRUE(alien.branches.empty());
    EXPECT_EQ(fresh.used_bytes(), 0);
}

std::string words(const std::vector<int32_t>& values) {
    return {reinterpret_cast<const char*>(values.data()), 4 * values.size()};
}

TEST_F(StateFiles, FromLlamaCppAreReadForTheirTokens) {
    for (const std::string& content :
         {words({0x6767736e, 11, 3, 7, 8, 9}) + "state", words({0x67677371, 4, 7, -1, 1, 3, 7, 8, 9, 0}) + "state"}) {
        write_file(path, content);
        const StateFile loaded = load_state_file(path, fresh, identity);
        EXPECT_EQ(loaded.outcome, Outcome::tokens_only);
        EXPECT_EQ(loaded.branches, (std::vector<Keys>{{7, 8, 9}}));
    }
}

TEST_F(StateFiles, AreNotMistakenForOtherFiles) {
    for (const char* content : {"", "GGUF", "Dear diary, today I saved a prompt."}) {
        write_file(path, content);
        EXPECT_THROW(load_state_file(path, fresh, identity), NotAStateFile);
    }
}

TEST_F(StateFiles, NeverYieldWrongStateHoweverTheyAreDamaged) {
    const std::string ours = read_file(path);
    const std::string theirs = words({0x67677371, 4, 7, -1, 1, 3, 7, 8, 9, 0});
    std::mt19937 random = seeded(1);
    for (unsigned round = 0; round < rounds(2000); ++round) {
        write_file(path, damaged(round % 4 == 0 ? theirs : ours, random));
        PrefixCache cache(kModel.shape(), 1 << 20);
        try {
            const StateFile loaded = load_state_file(path, cache, identity);
            ASSERT_NE(loaded.outcome, Outcome::loaded) << "round " << round;
            if (round % 4 != 0 && !loaded.branches.empty()) {
                ASSERT_EQ(loaded.branches.front(), branches.front());
            }
        } catch (const NotAStateFile&) {
            ASSERT_EQ(cache.used_bytes(), 0);
        }
        for (const Keys& keys : branches)
            ASSERT_TRUE(kModel.holds_only_right_state(cache, {}, keys)) << "round " << round;
    }
}

}  // namespace
}  // namespace reprise::test
