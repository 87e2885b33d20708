// llama.cpp first cuts a text at its special tokens, and then tokenizes each stretch between them alone. Cutting just
// before one of them ourselves therefore changes nothing, provided that it is always taken for that token.
#include "chat/tokenizer.h"

#include <common.h>

#include <utility>

namespace reprise::chat {
namespace {

constexpr int kSpecial = LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_USER_DEFINED | LLAMA_TOKEN_ATTR_UNKNOWN;

// Whether `second` can begin inside `first`, after its start.
bool can_begin_inside(std::string_view first, std::string_view second) {
    for (size_t at = 1; at < first.size(); ++at) {
        if (first.substr(at).starts_with(second) || second.starts_with(first.substr(at))) return true;
    }
    return false;
}

std::string find_separator(const llama_vocab& vocabulary) {
    const llama_token end = llama_vocab_eos(&vocabulary);
    const auto type = llama_vocab_type(&vocabulary);
    if (end == LLAMA_TOKEN_NULL || llama_vocab_get_add_eos(&vocabulary) ||
        (type != LLAMA_VOCAB_TYPE_BPE && type != LLAMA_VOCAB_TYPE_SPM))
        return {};
    const llama_token_attr attributes = llama_vocab_get_attr(&vocabulary, end);
    if ((attributes & kSpecial) == 0 || (attributes & LLAMA_TOKEN_ATTR_LSTRIP) != 0) return {};
    const std::string_view text = llama_vocab_get_text(&vocabulary, end);
    for (llama_token token = 0; token < llama_vocab_n_tokens(&vocabulary); ++token) {
        if ((llama_vocab_get_attr(&vocabulary, token) & kSpecial) == 0) continue;
        const std::string_view other = llama_vocab_get_text(&vocabulary, token);
        // Longer tokens are matched first, so only they can take some of its characters.
        const bool overlaps =
            can_begin_inside(other, text) || can_begin_inside(text, other) || (token != end && other.starts_with(text));
        if (other.size() >= text.size() && overlaps) return {};
    }
    return std::string(text);
}

}  // namespace

std::string text_of(const llama_vocab& vocabulary, KeySpan keys) {
    std::string text;
    while (true) {
        const auto image = std::ranges::find_if(keys, is_media);
        text += common_detokenize(&vocabulary, llama_tokens(keys.begin(), image), true);
        if (image == keys.end()) return text;
        text += "[image]";
        keys = {std::find_if_not(image, keys.end(), is_media), keys.end()};
    }
}

Tokenizer::Tokenizer(const llama_vocab& vocabulary) : vocabulary_(vocabulary), separator_(find_separator(vocabulary)) {}

Keys Tokenizer::prompt(const Scope& scope, std::string_view text) {
    constexpr size_t kShortestPiece = 256;  // less is not worth a look-up
    Keys keys;
    size_t begin = 0;
    do {
        const size_t end =
            separator_.empty() ? text.size() : std::min(text.size(), text.find(separator_, begin + kShortestPiece));
        append(scope, text.substr(begin, end - begin), begin == 0, keys);
        begin = end;
    } while (begin < text.size());
    return keys;
}

void Tokenizer::append(const Scope& scope, std::string_view piece, bool is_first, Keys& keys) {
    constexpr size_t kRecentBytes = size_t{2} << 20;
    std::string name = std::to_string(scope.size());
    name.append(is_first ? "^" : ":").append(scope).append(piece);
    std::unique_lock lock(mutex_);
    if (const auto known = recent_.find(name); known != recent_.end()) {
        keys.insert(keys.end(), known->second.begin(), known->second.end());
        return;
    }
    auto older = older_.extract(name);
    lock.unlock();

    std::vector<llama_token> tokens =
        older ? std::move(older.mapped()) : common_tokenize(&vocabulary_, std::string(piece), is_first, true);
    tokens.shrink_to_fit();
    keys.insert(keys.end(), tokens.begin(), tokens.end());
    const size_t bytes = name.size() + tokens.size() * sizeof(llama_token) + sizeof(Memory::value_type);
    if (bytes > kRecentBytes) return;

    lock.lock();
    if (recent_bytes_ + bytes > kRecentBytes) {
        older_ = std::exchange(recent_, {});
        recent_bytes_ = 0;
    }
    recent_bytes_ += bytes;
    recent_.emplace(std::move(name), std::move(tokens));
}

}  // namespace reprise::chat
