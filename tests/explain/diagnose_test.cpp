#include "explain/diagnose.h"

#include "explain/earlier_runs.h"
#include "support/fake_chat.h"

namespace reprise::test {
namespace {

using namespace explain;

std::vector<std::string> conversation(const std::string& system, unsigned seed, unsigned turns = 6) {
    std::vector<std::string> texts = {system};
    for (unsigned turn = 0; turn <= turns; ++turn) texts.push_back(prose(100 * seed + turn, 20));
    return texts;
}

TEST(Diagnose, AnEditAnywhereIsFoundAtItsMessageAndOffset) {
    std::mt19937 random = seeded(1);
    const std::vector<std::string> texts = conversation(prose(1, 200), 1);
    for (int round = 0; round < 300; ++round) {
        std::vector<std::string> edited = texts;
        const size_t index = below(texts.size() - 2, random);
        const size_t offset = below(texts[index].size() + 1, random);
        edited[index].replace(offset, below(30, random), "#");
        const Diagnosis diagnosis = after({chat(texts)}, chat(edited));
        ASSERT_EQ(diagnosis.cause, Cause::client_changed) << round;
        EXPECT_EQ(std::pair(diagnosis.change->index, *diagnosis.change->offset), std::pair(index, offset));
        const Excerpt& excerpt = *diagnosis.excerpt;
        EXPECT_NE(excerpt.now.changed.find('#'), std::string::npos);
        EXPECT_NE(spell(chat(texts).keys).find(excerpt.before + excerpt.was.changed + excerpt.was.after),
                  std::string::npos);
        EXPECT_NE(spell(chat(edited).keys).find(excerpt.before + excerpt.now.changed + excerpt.now.after),
                  std::string::npos);
    }
}

TEST(Diagnose, OffsetsAndExcerptsAreInWholeCharacters) {
    const Diagnosis diagnosis =
        after({chat(conversation("日本語 é" + prose(1, 20), 1))}, chat(conversation("日本語 è" + prose(1, 20), 1)));
    EXPECT_EQ(diagnosis.change->offset, 4);
    EXPECT_TRUE(diagnosis.excerpt->was.changed.starts_with("é"));
    EXPECT_TRUE(diagnosis.excerpt->now.changed.starts_with("è"));
}

TEST(Diagnose, MessagesThatAreRemovedOrAddedAreNotTakenForEdits) {
    const std::vector<std::string> whole = conversation("Help.", 1);
    std::vector<std::string> trimmed = whole;
    trimmed.erase(trimmed.begin() + 1, trimmed.begin() + 3);
    EXPECT_EQ(describe(after({chat(whole)}, chat(trimmed))), "the client removed message 1 (user)");
    EXPECT_EQ(describe(after({chat(trimmed)}, chat(whole))), "the client added message 1 (user)");
}

TEST(Diagnose, AnotherConversationWithTheSameSystemPromptAndGreetingIsNoMiss) {
    std::vector<std::string> first = conversation(prose(1, 200), 1);
    std::vector<std::string> second = conversation(prose(1, 200), 2);
    for (std::vector<std::string>* texts : {&first, &second}) (*texts)[1] += " Thank you very much for your help.";
    EXPECT_EQ(after({chat(first)}, chat(second)).cause, Cause::new_text);
}

TEST(Diagnose, AmongManyConversationsWithAClockItsOwnIsChosen) {
    std::vector<Sent> earlier;
    for (unsigned seed = 1; seed <= 9; ++seed)
        earlier.push_back(chat(conversation(seed == 7 ? "At 09:59" : "At 10:01", seed)));
    const Diagnosis diagnosis = after(earlier, chat(conversation("At 10:02", 7, 8)));
    EXPECT_EQ(diagnosis.earlier, 3);
    EXPECT_EQ(diagnosis.lost, earlier[6].keys.size() - std::string("<At 09:59").size());
}

TEST(Diagnose, AnotherImageIsTheClientsChangeAndIsNotKept) {
    const auto with_image = [](const std::string& data, Key key) {
        Sent sent = chat(conversation("Help.", 1));
        const common_json image = {{"type", "image_url"}, {"image_url", {{"url", data}}}};
        sent.outline.messages[1] = message_of({{"role", "user"}, {"content", common_json::array({image})}});
        sent.keys[10] = key;
        sent.prefix_hashes.clear();
        return sent;
    };
    const Sent first = with_image(std::string(1 << 20, 'A'), -1);
    EXPECT_LT(first.bytes(), 20'000);
    const Diagnosis diagnosis = after({first}, with_image(std::string(1 << 20, 'B'), -2));
    ASSERT_EQ(diagnosis.cause, Cause::client_changed);
    EXPECT_EQ(diagnosis.change->index, 1);
}

TEST(Diagnose, AMissingSnapshotIsAnEvictionOnlyIfThereWasOne) {
    const std::vector<std::shared_ptr<const Sent>> earlier = {std::make_shared<Sent>(chat(conversation("Help.", 1)))};
    Sent now = chat(conversation("Help.", 1, 2));
    now.holding = {.rows = now.prompt - 1, .row_bytes = 1 << 20, .snapshot_bytes = 1 << 20, .memory = {.evictions = 1}};
    now.reused = 100;
    EXPECT_EQ(diagnose(now, earlier, spell).cause, Cause::no_snapshot);
    now.holding.evicted_snapshot = 300;
    const Diagnosis diagnosis = diagnose(now, earlier, spell);
    ASSERT_EQ(diagnosis.cause, Cause::evicted);
    EXPECT_GT(diagnosis.budget->mebibytes, now.prompt);
}

TEST(Diagnose, WholeBatchesAreBlamedOnExact) {
    const std::vector<std::shared_ptr<const Sent>> earlier = {std::make_shared<Sent>(chat(conversation("Help.", 1)))};
    Sent now = chat(conversation("Help.", 1, 8));
    now.holding = {.rows = 512, .chunk = 512};
    now.reused = 512;
    EXPECT_EQ(diagnose(now, earlier, spell).setting, "--exact reuses only whole batches");
}

TEST(EarlierRuns, RecogniseAConversationOnceAndOnlyForItsOwner) {
    EarlierRuns runs({trace_of(chat(conversation("Help.", 1, 2)), "ann", {1, "old\n.gguf"})}, {2, "new.gguf"});
    const Sent next = chat(conversation("Help.", 1, 4));
    EXPECT_FALSE(runs.diagnose(next, "bob").is_miss());
    EXPECT_FALSE(runs.diagnose(chat(conversation("Help.", 2)), "ann").is_miss());
    EXPECT_EQ(runs.diagnose(next, "ann").setting, "it was computed by old\\x0a.gguf");
    EXPECT_FALSE(runs.diagnose(next, "ann").is_miss());
}

TEST(RepeatedKeys, CountsLongRunsWhereverTheyHaveMoved) {
    const Keys before = text(1, 100) + text(2, 5) + text(3, 40);
    EXPECT_EQ(repeated_keys(before, text(3, 40) + text(4, 7) + text(2, 5) + text(5, 1) + text(1, 100)), 140);
    EXPECT_EQ(repeated_keys(before, text(4, 100)), 0);
}

}  // namespace
}  // namespace reprise::test
