// Guesses how one answer goes on: from what followed its last few tokens earlier in the same conversation, or else with
// the draft model. A guess is only ever checked against what the model samples, so it can change the speed and nothing
// else. Each answer has n-gram tables of its own, so nothing is learnt from anyone else's text.
#pragma once

#include <speculative.h>

#include "model/model.h"
#include "store/key.h"

namespace reprise::engine {

class Drafter {
public:
    // At most `most` keys to follow `keys`, which only ever grow, and of which the sequence has all but the last. Often
    // none. `most` is above 0, and the context must have room for the draft model's.
    Keys draft(model::Model& model, model::Sequence sequence, KeySpan keys, size_t most);
    // Of the last draft. Drafts grow while they are accepted, and become rare while they are not.
    void note_result(size_t drafted, size_t accepted);

private:
    // With the key before them, as many as a product takes straight from memory.
    static constexpr size_t kShortest = 3;

    class Backoff {
    public:
        // Pauses of up to `patience` keys are not taken.
        explicit Backoff(size_t patience) : patience_(patience) {}
        bool may_try();
        void note(bool succeeded);

    private:
        size_t patience_;
        size_t pause_ = 0;    // after the next failure, in keys
        size_t waiting_ = 0;  // of the current pause
    };

    Keys find_repeat(const model::Model& model, KeySpan keys, size_t most);

    common_speculative_ptr ngrams_;
    llama_tokens history_;
    size_t length_ = kShortest;
    bool was_repeat_ = false;
    Backoff repeats_{0};
    Backoff guesses_{6};  // even a good draft model is often wrong twice running
};

}  // namespace reprise::engine
