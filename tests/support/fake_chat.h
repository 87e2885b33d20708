// Prompts for src/explain, from a template and a tokenizer that take each byte for a key.
#pragma once

#include <memory>

#include "explain/diagnose.h"
#include "support/fake_model.h"

namespace reprise::test {

inline std::string spell(KeySpan keys) {
    std::string text;
    for (const Key key : keys) text += is_media(key) ? '@' : static_cast<char>(key);
    return text;
}

inline Keys keys_of(const std::string& text) {
    Keys keys;
    for (const char byte : text) keys.push_back(static_cast<unsigned char>(byte));
    return keys;
}

// `count` words that no other `seed` gives.
inline std::string prose(unsigned seed, size_t count) {
    std::mt19937 random = seeded(seed);
    std::string text;
    for (size_t letter = 1; letter < 5 * count; ++letter)
        text += letter % 5 == 0 ? ' ' : static_cast<char>('a' + below(26, random));
    return text;
}

// A system prompt, then the user's and the assistant's turns.
inline explain::Sent chat(const std::vector<std::string>& texts) {
    common_json messages = common_json::array();
    std::string rendered;
    for (const std::string& text : texts) {
        const char* role = messages.empty() ? "system" : messages.size() % 2 == 1 ? "user" : "assistant";
        messages.push_back({{"role", role}, {"content", text}});
        rendered += "<" + text + ">";
    }
    explain::Sent sent = {
        .keys = keys_of(rendered), .prompt = rendered.size(), .outline = explain::outline_of({{"messages", messages}})};
    sent.hash_prefixes();
    return sent;
}

// With a cache that has kept everything. `earlier` has the newest first, and is numbered down to 1.
inline explain::Diagnosis after(std::vector<explain::Sent> earlier, explain::Sent now) {
    std::vector<std::shared_ptr<const explain::Sent>> all;
    for (explain::Sent& sent : earlier) {
        now.holding.rows = now.reused = std::max(now.reused, std::min(now.shares(sent), now.prompt - 1));
        sent.id = earlier.size() - all.size();
        all.push_back(std::make_shared<explain::Sent>(std::move(sent)));
    }
    return diagnose(now, all, spell);
}

}  // namespace reprise::test
