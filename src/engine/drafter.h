// Guesses how one answer goes on, from what followed its last few tokens earlier in the same conversation. A guess is
// only ever checked against what the model samples, so it can change the speed and nothing else.
#pragma once

#include <common.h>

#include "store/key.h"

namespace reprise::engine {

class Drafter {
public:
    // At most `most` keys to follow `keys`, which only ever grow. Often none.
    Keys draft(KeySpan keys, size_t most);
    // Drafts grow while they are accepted, and become rare while they are not.
    void note_result(size_t drafted, size_t accepted);

private:
    // With the key before them, as many as a product takes straight from memory.
    static constexpr size_t kShortest = 3;

    llama_tokens history_;
    size_t length_ = kShortest;
    size_t pause_ = 0;    // after the next failure, in keys
    size_t waiting_ = 0;  // of the current pause
};

}  // namespace reprise::engine
