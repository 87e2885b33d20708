#include "chat/landmarks.h"

#include <common.h>

#include <algorithm>

namespace reprise::chat {
namespace {

// The texts that may have been attached to a message, at most a few.
std::vector<std::string> attachments_of(const common_json& content) {
    constexpr size_t kMost = 3;
    std::vector<std::string> texts;
    if (content.is_string()) {
        const auto text = content.get<std::string>();
        const size_t at = text.find("<system-reminder>", 1);
        if (at != std::string::npos) texts.push_back(text.substr(at));
    }
    for (size_t part = content.is_array() ? content.size() : 0; part > 1 && texts.size() < kMost; --part) {
        const common_json text = content.at(part - 1).value("text", common_json());
        if (text.is_string()) texts.push_back(text.get<std::string>());
    }
    return texts;
}

}  // namespace

std::vector<size_t> message_starts(const llama_vocab& vocabulary, KeySpan keys,
                                   const common_chat_msg_delimiters& delimiters) {
    std::vector<size_t> marked;
    const llama_tokens tokens = tokens_of(keys);
    for (const common_chat_msg_span& span : delimiters.split(tokens).spans) marked.push_back(span.pos);
    std::vector<size_t> starts = marked;
    for (size_t end = 0; end + 2 < keys.size(); ++end) {
        if (!llama_vocab_is_eog(&vocabulary, tokens[end])) continue;
        // The end of turn, usually a line break, then the next message.
        const auto next = std::ranges::lower_bound(marked, end);
        if (next == marked.end() || *next > end + 3) starts.push_back(end + 2);
    }
    std::ranges::sort(starts);
    return starts;
}

std::vector<size_t> attachment_starts(const llama_vocab& vocabulary, const common_json& messages, std::string_view text,
                                      size_t length) {
    std::vector<size_t> starts;
    if (messages.empty() || messages.back().value("role", "") != "user") return starts;
    for (const std::string& attachment : attachments_of(messages.back().at("content"))) {
        const size_t at = text.rfind(string_strip(attachment));
        if (at == std::string_view::npos) continue;
        // One more, for the line break that goes when the attachment does.
        const size_t after = common_tokenize(&vocabulary, std::string(text.substr(at)), false, true).size() + 1;
        if (after < length) starts.push_back(length - after);
    }
    return starts;
}

}  // namespace reprise::chat
