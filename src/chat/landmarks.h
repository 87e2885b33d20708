// The places in a tokenized prompt where the next prompt is likely to leave it. They guide snapshots, and nothing else:
// a wrong guess costs time, never a different answer.
#pragma once

#include <chat.h>
#include <json.h>

#include <string_view>
#include <vector>

#include "store/key.h"

namespace reprise::chat {

// Ascending. Templates mark only some roles, so what follows an end of turn counts as well.
std::vector<size_t> message_starts(const llama_vocab& vocabulary, KeySpan keys,
                                   const common_chat_msg_delimiters& delimiters = {});

// Agents attach reminders to the newest user message, and take them off again in the next request. Returns where its
// own text ends: before each later part, and before a <system-reminder>. `text` is the prompt, of `length` keys.
std::vector<size_t> attachment_starts(const llama_vocab& vocabulary, const common_json& messages, std::string_view text,
                                      size_t length);

}  // namespace reprise::chat
