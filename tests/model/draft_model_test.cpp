// A drafter's guesses show whether its state is right, since a random MTP head's change with any bit of it.
#include "support/fake_model.h"
#include "support/tiny_model.h"

namespace reprise::test {
namespace {

common_params with_mtp() {
    common_params params = tiny_params("qwen35");
    params.speculative.types = {COMMON_SPECULATIVE_TYPE_DRAFT_MTP};
    return params;
}

class MtpHead : public testing::Test {
protected:
    Keys guess_afresh(size_t length) {
        model.memory().clear(3);
        model.prefill(3, 0, KeySpan(prompt).first(length), false);
        return model.guess(3, length, prompt[length]);
    }

    std::mt19937 random = seeded(1);
    Keys prompt = random_keys(100, random);
    common_params params = with_mtp();
    model::Model model{params, {.guesses = 5}};
};

TEST_F(MtpHead, NeedsNoMoreRecurrentStates) { EXPECT_EQ(llama_n_rs_seq(&model.context()), 0); }

TEST_F(MtpHead, GuessesTheSameAfterARestoreFromTheMiddleOfABatch) {
    constexpr size_t kLength = 60;
    ASSERT_TRUE(model.has_taps());
    std::vector<std::byte> snapshot(model.memory().snapshot_bytes(0));
    std::vector<std::byte> rows(kLength * model.memory().row_bytes());
    const kernels::Tap tap = {kLength, snapshot.data()};
    model.prefill(0, 0, prompt, false, {&tap, 1});
    model.memory().copy_rows(0, 0, kLength, rows);
    model.memory().restore(1, {kLength, {{0, kLength, rows}}, snapshot}, 0);
    const Keys guessed = model.guess(1, kLength, prompt[kLength]);
    EXPECT_EQ(guessed.size(), 5);
    EXPECT_EQ(guessed, guess_afresh(kLength));
    EXPECT_EQ(guessed, model.guess(1, kLength, prompt[kLength]));
}

TEST_F(MtpHead, KeepsTheRightPartOfADraftWithoutAnotherPass) {
    constexpr size_t kLength = 40;
    for (size_t right = 1; right <= 4; ++right) {
        model.memory().clear(0);
        model.prefill(0, 0, KeySpan(prompt).first(kLength), false);
        Keys draft = random_keys(6, random);
        std::copy_n(&prompt[kLength], right, draft.begin());
        model.try_draft(0, kLength, draft);
        ASSERT_EQ(model.keep_of_draft(0, kLength, right), right);
        const Keys guessed = model.guess(0, kLength + right, prompt[kLength + right]);
        EXPECT_EQ(guessed, guess_afresh(kLength + right));
    }
}

TEST(DraftModel, KeepsItsWindowWhileItGuesses) {
    common_params params = tiny_params("gemma4");
    params.speculative.types = {COMMON_SPECULATIVE_TYPE_DRAFT_SIMPLE};
    params.speculative.draft.mparams = params.model;
    model::Model model(params, {.guesses = 8});
    std::mt19937 random = seeded(1);
    const Keys prompt = random_keys(131, random);
    // The next cells to be taken are then the one that is freed, and those at the far edge of the window.
    model.prefill(1, 0, KeySpan(prompt).first(1), false);
    model.prefill(0, 0, KeySpan(prompt).first(130), false);
    model.memory().clear(1);
    const Keys guessed = model.guess(0, 130, prompt.back());
    EXPECT_EQ(guessed.size(), 8);
    EXPECT_TRUE(model.memory().can_rewind(0, 130));
    EXPECT_EQ(guessed, model.guess(0, 130, prompt.back()));
}

}  // namespace
}  // namespace reprise::test
