// One choice's events, in llama-server's reply formats, which its own code writes.
#pragma once

#include <server-task.h>

#include <optional>
#include <string>
#include <vector>

#include "engine/request.h"

namespace reprise::api {

class Reply {
public:
    // `prompt` is repeated in /completion's replies only.
    Reply(task_params params, common_chat_session session, std::string prompt);

    // What the event makes for the client: a chunk, an array of chunks, or the whole reply if it is not streamed.
    // Throws HttpError for a failure.
    std::optional<json> on(const engine::Event& event);

    bool finished() const { return finished_; }
    // Once finished.
    const common_chat_msg& message() const { return state_.chat_msg; }

private:
    std::optional<json> on_token(const engine::Event& event, const engine::Token& token);
    json on_finish(const engine::Event& event, const engine::Finished& finish);
    json chunk(server_task_result_cmpl_partial& result, const engine::Event& event);
    template <class Result>
    void describe(Result& result, const engine::Event& event) const;

    task_params params_;
    task_result_state state_;
    std::string prompt_;
    common_chat_input text_;
    size_t settled_ = 0;
    llama_tokens tokens_;
    std::vector<completion_token_output> probabilities_;
    bool finished_ = false;
};

}  // namespace reprise::api
