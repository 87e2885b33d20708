// The one path from a dialect's request, through the engine, to the client.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "api/service.h"

namespace reprise::api {

enum class Dialect : uint8_t { llama, chat_completions };

struct Generation {
    Dialect dialect = Dialect::llama;
    std::vector<engine::Prompt> prompts;
    common_chat_session session;
    // Joins the replies of several choices, when they are not streamed.
    std::function<common_json(std::vector<common_json>)> join;
    // Told of a single answer once it is whole, and of the slot that gave it.
    std::function<void(const common_chat_msg&, int slot)> on_answer;
};

// The cache's scope for a request.
Scope scope_of(const common_json& body);
engine::Prompt prompt_from(const Scope& scope, chat::Tokenized tokenized);

// `settings` are in /completion's terms. Whatever is wrong with them is thrown before anything is computed or sent.
void generate(const Exchange& exchange, const common_json& settings, Generation generation);

}  // namespace reprise::api
