// The one path from a dialect's request, through the engine, to the client.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "api/prompts.h"
#include "api/reply.h"
#include "api/service.h"

namespace reprise::api {

struct Dialect {
    task_response_type format = TASK_RESPONSE_TYPE_NONE;
    // For the formats that LlamaReply does not write, which have one choice. Not kept after generate() returns.
    std::function<std::unique_ptr<Reply>(const task_params&, const common_chat_session&)> make_reply;
};

struct Generation {
    Dialect dialect;
    std::vector<engine::Prompt> prompts;
    common_chat_session session;
    // Told of a single answer once it is whole, and of the slot that gave it.
    std::function<void(const common_chat_msg&, int slot)> on_answer;
    // What the client wrote for one of the prompts, if that was more than tokens.
    std::function<explain::Outline(size_t prompt)> outline;
};

// `settings` are in /completion's terms. Whatever is wrong with them is thrown before anything is computed or sent.
void generate(const Exchange& exchange, const json& settings, Generation generation);

// `chat` is a request in the terms of chat completions.
void generate_chat(const Exchange& exchange, json chat, Dialect dialect);
// Replies with the prompt's length, and its tokens too if the request has "return_tokens".
void count_tokens(const Exchange& exchange, const json& chat);
// Logs, once for each type, that a tool which only a hosted service could run was left out.
void note_skipped_tool(const std::string& type);

}  // namespace reprise::api
