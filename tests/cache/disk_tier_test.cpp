#include "cache/disk_tier.h"

#include <sys/resource.h>

#include <csignal>

#include "support/fake_model.h"
#include "support/files.h"

namespace reprise::test {
namespace {

using namespace cache;

// The cache of one process, from its start to its orderly end.
struct Process {
    Process(const fs::path& folder, FakeModel fake, size_t disk_budget = 64 << 20, const char* identity = "model")
        : model(fake),
          disk(std::in_place,
               DiskOptions{folder, disk_budget, store::digest_of(identity), "fake", std::chrono::hours(1)}, memory,
               [this](const std::string&) { ++warnings; }) {}

    // Returns the keys computed.
    size_t serve(const Keys& keys, const std::vector<size_t>& message_starts = {}) {
        const KeySpan reusable = KeySpan(keys).first(keys.size() - 1);
        disk->note_request({}, reusable);
        disk->load({}, reusable);
        EXPECT_TRUE(model.holds_only_right_state(memory, {}, keys));
        const size_t computed = model.serve(memory, keys, message_starts);
        disk->save({}, keys);
        return computed;
    }

    int finish() {
        disk.reset();
        return warnings;
    }

    FakeModel model;
    std::atomic<int> warnings = 0;
    PrefixCache memory{model.shape(), 256 << 20};
    std::optional<DiskTier> disk;
};

class Disk : public testing::Test {
protected:
    size_t bytes_in_files() const {
        size_t bytes = 0;
        for (const char* extension : {".rows", ".snap"}) {
            for (const fs::path& file : folder.files(extension)) bytes += fs::file_size(file);
        }
        return bytes;
    }

    store::DiskStore::Totals totals() const { return store::DiskStore(folder.path(), {}).totals(); }

    ScratchFolder folder;
};

TEST_F(Disk, AConversationSurvivesARestartOnEveryKindOfModel) {
    for (const FakeModel& model : {kTransformer, kHybrid, kRecurrent}) {
        const ScratchFolder own;
        Process(own.path(), model).serve(text(1, 9000));
        Process later(own.path(), model);
        EXPECT_EQ(later.serve(text(1, 9000) + text(2, 50)), model.snapshot_bytes > 0 ? 51 : 50);
        EXPECT_EQ(later.finish(), 0);
    }
}

TEST_F(Disk, AFolderOfVersionOneStillOpens) {
    fs::copy("tests/data/version-1.cache", folder.path(), fs::copy_options::recursive);
    Process process(folder.path(), {8, 100});
    EXPECT_EQ(process.serve(text(1, 60)), 1);
    EXPECT_EQ(process.finish(), 0);
}

TEST_F(Disk, StateIsUsedOnlyUnderTheSameIdentity) {
    Process(folder.path(), kHybrid).serve(text(1, 500));
    EXPECT_EQ(Process(folder.path(), kHybrid, 64 << 20, "other weights").serve(text(1, 500)), 500);
    EXPECT_EQ(Process(folder.path(), kHybrid).serve(text(1, 500)), 1);
}

TEST_F(Disk, RowsAreStoredOnceHoweverManyBranchesAndProcessesShareThem) {
    {
        Process first(folder.path(), kTransformer), second(folder.path(), kTransformer);
        for (Key branch = 0; branch < 20; ++branch)
            (branch % 2 == 0 ? first : second).serve(text(100, 5000 + 10 * branch) + text(branch, 100));
    }
    EXPECT_EQ(totals().tokens, 5190 + 20 * 100);
    Process later(folder.path(), kTransformer);
    for (Key branch = 0; branch < 20; ++branch)
        EXPECT_EQ(later.serve(text(100, 5000 + 10 * branch) + text(branch, 100)), 1);
}

TEST_F(Disk, AConversationThatKeepsGoingWritesFewSnapshots) {
    {
        Process process(folder.path(), kHybrid);
        for (size_t length = 100; length <= 10'000; length += 100) process.serve(text(1, length));
    }
    EXPECT_EQ(totals().snapshots, 10'000 / DiskTier::kMostLag + 1);
}

TEST_F(Disk, NorDoesAChatWhoseNextPromptLeavesOutTheAnswersHeader) {
    {
        Process process(folder.path(), kHybrid);
        for (size_t length = 300; length <= 6000; length += 300)
            process.serve(text(1, length) + text(2, 5), {0, length});
    }
    EXPECT_EQ(totals().snapshots, 6000 / DiskTier::kMostLag + 1);
}

TEST_F(Disk, StaysWithinItsBudgetByDroppingTheOldest) {
    constexpr size_t kBudget = 1 << 20;
    for (Key chat = 0; chat < 30; ++chat) {
        Process(folder.path(), kHybrid, kBudget).serve(text(chat, 2000));
        EXPECT_LE(bytes_in_files(), kBudget);
    }
    Process later(folder.path(), kHybrid, kBudget);
    EXPECT_EQ(later.serve(text(29, 2000)), 1);
    EXPECT_EQ(later.serve(text(0, 2000)), 2000);
}

TEST_F(Disk, KeepsTheStartOfAConversationLargerThanItsBudget) {
    for (const FakeModel& model : {kTransformer, kHybrid}) {
        const ScratchFolder own;
        Process(own.path(), model, 1 << 20).serve(text(1, 30'000));
        EXPECT_LT(Process(own.path(), model, 1 << 20).serve(text(1, 30'000)), 22'000);
    }
}

TEST_F(Disk, ADamagedEntryCostsOneWarningAndIsWrittenAgain) {
    for (const char* extension : {".snap", ".rows"}) {
        Process(folder.path(), kHybrid).serve(text(1, 500));
        const fs::path victim = *folder.files(extension).begin();
        std::string content = read_file(victim);
        content[content.size() / 2] ^= 1;
        write_file(victim, content);

        Process next(folder.path(), kHybrid);
        EXPECT_EQ(next.serve(text(1, 500)), 500);
        EXPECT_EQ(next.finish(), 1);
        EXPECT_EQ(Process(folder.path(), kHybrid).serve(text(1, 500)), 1);
    }
}

TEST_F(Disk, AnEntryUnderAnothersNameIsNotUsed) {
    for (const Key chat : {1, 2}) Process(folder.path(), kHybrid).serve(text(chat, 500));
    const std::set<fs::path> snapshots = folder.files(".snap");
    ASSERT_EQ(snapshots.size(), 2);
    fs::copy_file(*snapshots.begin(), *snapshots.rbegin(), fs::copy_options::overwrite_existing);
    Process next(folder.path(), kHybrid);
    EXPECT_EQ(next.serve(text(1, 500)) + next.serve(text(2, 500)), 501);
}

TEST_F(Disk, RecoversByItselfFromRandomDamageToAnyFile) {
    const std::vector<Keys> prompts = {text(1, 300), text(1, 200) + text(2, 100), text(3, 5000)};
    const auto serve_all = [&] {
        Process process(folder.path(), kHybrid);
        size_t computed = 0;
        for (const Keys& keys : prompts) computed += process.serve(keys);
        return computed;
    };
    serve_all();
    std::mt19937 random = seeded(1);
    for (unsigned round = 0; round < rounds(30) && !HasFailure(); ++round) {
        const std::set<fs::path> files = folder.files(std::array{".rows", ".snap", ".sqlite"}[round % 3]);
        const fs::path victim = *std::next(files.begin(), static_cast<ptrdiff_t>(below(files.size(), random)));
        below(8, random) == 0 ? void(fs::remove(victim)) : write_file(victim, damaged(read_file(victim), random));
        serve_all();
        serve_all();
        EXPECT_EQ(serve_all(), prompts.size()) << "round " << round << ", " << victim;
        EXPECT_EQ(folder.files(".rows").size() + folder.files(".snap").size(), totals().row_files + totals().snapshots)
            << "round " << round;
    }
}

TEST_F(Disk, AFileLeftByACrashIsSweptAway) {
    Process(folder.path(), kHybrid).serve(text(1, 500));
    const fs::path orphan = folder.files(".rows").begin()->parent_path() / (std::string(40, 'a') + ".rows");
    write_file(orphan, "half");
    EXPECT_EQ(Process(folder.path(), kHybrid).finish(), 0);
    EXPECT_FALSE(fs::exists(orphan));
}

TEST_F(Disk, AFolderThatCannotBeMadeCostsOneWarning) {
    write_file(folder / "file", "");
    Process process(folder / "file/cache", kHybrid);
    EXPECT_EQ(process.serve(text(1, 500)), 500);
    EXPECT_EQ(process.serve(text(1, 500)), 1);
    EXPECT_EQ(process.finish(), 1);
}

TEST_F(Disk, AFullDiskCostsOneWarningAndLeavesNoPartialFile) {
    rlimit usual = {};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit small = {200'000, usual.rlim_max};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    Process process(folder.path(), kHybrid);
    for (const Key chat : {1, 2}) EXPECT_EQ(process.serve(text(chat, 4000)), 4000);
    EXPECT_EQ(process.finish(), 1);
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_EQ(bytes_in_files(), 0);
}

TEST_F(Disk, IsClosedToOtherUsers) {
    Process process(folder / "new/cache", kHybrid);
    process.serve(text(1, 500));
    process.finish();
    for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
        EXPECT_EQ(entry.status().permissions() & ~fs::perms::owner_all, fs::perms::none) << entry.path();
    }
}

}  // namespace
}  // namespace reprise::test
