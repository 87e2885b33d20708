// How an answer is to be sampled and stopped: the command line's defaults, the request's settings, then the template's.
#pragma once

#include <server-task.h>

namespace reprise::chat {

// Throws std::invalid_argument for messages, tools, a schema or a grammar too large to handle quickly and safely.
void check_limits(const json& request);

// `settings` are in /completion's terms, and have passed that check. Throws std::invalid_argument, naming the field.
task_params parse_settings(const llama_vocab& vocabulary, const common_params& defaults, const json& settings,
                           const common_chat_session& session);

}  // namespace reprise::chat
