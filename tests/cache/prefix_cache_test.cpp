#include <list>
#include <set>

#include "support/fake_model.h"
#include "support/files.h"

namespace reprise::test {
namespace {

using cache::PrefixCache;
using cache::Role;

constexpr size_t kPlenty = size_t{1} << 30;

// What a cache with no limit should hold: every prompt ever recorded, searched one by one.
struct NaiveCache {
    cache::Match match(const Scope& scope, KeySpan keys) const {
        cache::Match best;
        for (const auto& [owner, prompt] : prompts)
            best.shared = std::max(best.shared, owner == scope ? shared_length(prompt, keys) : 0);
        for (const auto& [owner, prompt] : snapshots) {
            if (owner == scope && shared_length(prompt, keys) == prompt.size())
                best.resume = std::max(best.resume, prompt.size());
        }
        return best;
    }

    std::set<std::pair<Scope, Keys>> prompts;
    std::set<std::pair<Scope, Keys>> snapshots;
};

// Several sequences at once, over so few keys that their prompts keep meeting and parting.
class RandomUse {
public:
    RandomUse(FakeModel model, size_t budget, unsigned seed)
        : model_(model), cache_(model.shape(), budget), random_(seeded(seed)) {}

    void run() {
        for (int step = 0; step < 300 && !testing::Test::HasFailure(); ++step) {
            if (running_.size() < 4 && below(3, random_) == 0) start();
            if (!running_.empty()) advance();
            check(any_prompt());
            // However tight the budget, what a sequence has recorded stays while it runs.
            for (const Sequence& one : running_) EXPECT_EQ(cache_.match(one.scope, one.keys).shared, one.keys.size());
        }
        running_.clear();
        for (int pass = 0; pass < 2; ++pass) {
            for (auto last = naive_.prompts.rbegin(); last != naive_.prompts.rend(); ++last)
                cache_.erase(last->first, last->second);
        }
        EXPECT_EQ(cache_.used_bytes(), 0) << "once every prompt is erased";
    }

private:
    struct Sequence {
        Scope scope;
        Keys keys;
        PrefixCache::Cursor cursor;
    };

    std::pair<Scope, Keys> any_prompt() {
        if (naive_.prompts.empty() || below(8, random_) == 0) return {Scope(below(2, random_), 's'), {}};
        auto [scope, keys] =
            *std::next(naive_.prompts.begin(), static_cast<ptrdiff_t>(below(naive_.prompts.size(), random_)));
        keys.resize(below(2, random_) == 0 ? keys.size() : below(keys.size() + 1, random_));
        return {scope, keys};
    }

    void start() {
        auto [scope, keys] = any_prompt();
        keys.resize(cache_.match(scope, keys).resume);
        running_.push_back({scope, keys, cache_.open(scope, keys, true)});
    }

    void advance() {
        const auto one = std::next(running_.begin(), static_cast<ptrdiff_t>(below(running_.size(), random_)));
        for (size_t more = below(10, random_) == 0 ? 700 : below(20, random_); more > 0; --more)
            one->keys.push_back(below(8, random_) == 0 ? 1 : 0);
        const bool fitted = model_.append(cache_, one->cursor, one->scope, one->keys);
        one->keys.resize(one->cursor.position());
        naive_.prompts.emplace(one->scope, one->keys);
        const Keys earlier =
            prefix(one->keys, one->keys.size() - below(std::min<size_t>(one->keys.size(), 10) + 1, random_));
        if (model_.snapshot_bytes > 0 &&
            model_.snapshot(cache_, one->cursor, one->scope, earlier, static_cast<Role>(below(5, random_)), 20)) {
            naive_.snapshots.emplace(one->scope, earlier);
        }
        if (!fitted || below(4, random_) == 0) running_.erase(one);
    }

    void check(const std::pair<Scope, Keys>& prompt) const {
        const auto& [scope, keys] = prompt;
        EXPECT_LE(cache_.used_bytes(), cache_.budget());
        EXPECT_TRUE(model_.holds_only_right_state(cache_, scope, keys));
        if (cache_.budget() < kPlenty) return;
        const cache::Match expected = naive_.match(scope, keys);
        EXPECT_EQ(cache_.match(scope, keys).shared, expected.shared);
        EXPECT_EQ(cache_.match(scope, keys).resume, model_.snapshot_bytes > 0 ? expected.resume : expected.shared);
    }

    FakeModel model_;
    PrefixCache cache_;
    NaiveCache naive_;
    std::mt19937 random_;
    std::list<Sequence> running_;
};

TEST(PrefixCache, AgreesWithANaiveModelUnderRandomUse) {
    for (unsigned seed = 0; seed < rounds(4); ++seed) {
        for (const FakeModel& model : {kTransformer, kHybrid, kRecurrent}) {
            for (const size_t budget : {size_t{0}, size_t{30'000}, size_t{200'000}, kPlenty}) {
                SCOPED_TRACE(testing::Message()
                             << "seed " << seed << ", budget " << budget << ", rows of " << model.row_bytes);
                RandomUse(model, budget, seed).run();
            }
        }
    }
}

TEST(PrefixCache, CopiesOnlyTheRowsThatAreNew) {
    PrefixCache cache(kTransformer.shape(), kPlenty);
    kTransformer.serve(cache, text(1, 3000));
    auto cursor = cache.open({}, {});
    size_t copied = 0;
    cache.append(cursor, text(1, 2500) + text(2, 40), [&](size_t, size_t count, auto) { copied += count; });
    EXPECT_EQ(copied, 40);
}

TEST(Eviction, TakesTheLeastRecentlyUsedOfLikeConversations) {
    for (const FakeModel& model : {kTransformer, kHybrid}) {
        PrefixCache cache(model.shape(), 1'000'000);
        for (Key chat = 1; chat < 60; ++chat) {
            model.serve(cache, text(chat, 1000));
            EXPECT_EQ(model.serve(cache, text(0, 1000)), chat == 1 ? 1000 : 1) << "after chat " << chat;
        }
        EXPECT_EQ(cache.match({}, text(1, 1000)).resume, 0);
        EXPECT_GE(cache.match({}, text(59, 1000)).resume, 999);
    }
}

TEST(Eviction, ThinsSnapshotsEvenlyBeforeDroppingRows) {
    constexpr FakeModel kLargeState = {64, 100'000};
    PrefixCache cache(kLargeState.shape(), 2'000'000);
    const Keys chat = text(1, 6000);
    std::vector<size_t> starts = {0};
    for (size_t length = 100; length <= chat.size(); length += 100) {
        starts.push_back(length - 4);
        EXPECT_LE(kLargeState.serve(cache, prefix(chat, length), starts), 101) << "at " << length;
    }
    for (size_t branch = 100; branch < chat.size(); branch += 100)
        EXPECT_LT(branch - cache.match({}, prefix(chat, branch)).resume, chat.size() / 4);
}

TEST(Eviction, AConversationLargerThanTheBudgetIsReusedAsFarAsItFits) {
    for (const FakeModel& model : {kTransformer, kHybrid}) {
        for (const size_t budget : {100'000, 200'000, 400'000}) {
            PrefixCache cache(model.shape(), budget);
            for (size_t length = 1000; length <= 10'000; length += 1000) model.serve(cache, text(1, length));
            const size_t would_fit = budget / (model.row_bytes + sizeof(Key));
            EXPECT_GT(cache.match({}, text(1, 10'000)).resume + 1000, would_fit * 8 / 10)
                << "in " << budget << " bytes";
        }
    }
}

}  // namespace
}  // namespace reprise::test
