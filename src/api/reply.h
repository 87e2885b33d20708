// Puts one choice's events into a dialect's words. Used by one thread at a time.
#pragma once

#include <server-task.h>

#include <functional>
#include <string>

#include "engine/request.h"

namespace reprise::api {

class Reply {
public:
    Reply(task_params params, common_chat_session session) : params_(std::move(params)), state_(std::move(session)) {}
    virtual ~Reply() = default;

    // Returns the server-sent events that it makes, if the reply is streamed. Throws HttpError for a failure.
    std::string on(const engine::Event& event);

    // A stream's other events: before the request has even started, during a silence, and at its end.
    virtual std::string opening(size_t /*prompt_tokens*/) { return {}; }
    virtual std::string keep_alive() = 0;
    virtual std::string closing() { return {}; }
    virtual std::string failure(const std::exception_ptr& error) = 0;

    // Call before the last event, with the cause to put in its timings.
    void explain(json why) { why_ = std::move(why); }

    bool finished() const { return finished_; }
    // Once finished.
    const common_chat_msg& message() const { return state_.chat_msg; }
    json take_whole() { return std::move(whole_); }

protected:
    virtual std::string on_progress(const engine::Event& event, const result_prompt_progress& progress) = 0;
    // `text` is what has been settled since the last token.
    virtual std::string on_token(const engine::Event& event, const engine::Token& token, common_chat_input text) = 0;
    // Sets `whole_` unless the reply is streamed.
    virtual std::string on_finish(const engine::Event& event, const engine::Finished& finish) = 0;

    // Runs `feed`, which gives text to `state_`. Text that breaks the template's format is passed on as plain content.
    void parse(const std::function<void()>& feed);

    // llama-server's, and ours.
    json timings_of(const engine::Stats& stats) const;

    task_params params_;
    task_result_state state_;
    common_chat_input text_;
    size_t settled_ = 0;  // bytes of `text_`
    json whole_;

private:
    json why_;
    bool finished_ = false;
};

server_slot_stats slot_stats_of(const engine::Stats& stats);

}  // namespace reprise::api
