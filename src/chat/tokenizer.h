// Tokenizes prompts exactly as llama.cpp does, but each message only once: a conversation comes back whole with every
// turn, and tokenizing it again can take longer than computing what is new. Thread-safe.
#pragma once

#include <llama.h>

#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "store/key.h"

namespace reprise::chat {

// With special tokens spelt out, and "[image]" for each image.
std::string text_of(const llama_vocab& vocabulary, KeySpan keys);

class Tokenizer {
public:
    explicit Tokenizer(const llama_vocab& vocabulary);

    // With the model's opening token, and with special tokens parsed. Scopes remember apart, so that timing tells one
    // nothing of another.
    Keys prompt(const Scope& scope, std::string_view text);

private:
    using Memory = std::unordered_map<std::string, std::vector<llama_token>>;

    void append(const Scope& scope, std::string_view piece, bool is_first, Keys& keys);

    const llama_vocab& vocabulary_;
    std::string separator_;  // a special token before which text can be cut; empty if none is safe

    std::mutex mutex_;
    // When `recent_` is full it becomes `older_`, and whatever is not asked for again before the next change is
    // dropped.
    Memory recent_;
    Memory older_;
    size_t recent_bytes_ = 0;
};

}  // namespace reprise::chat
