#include "api/reply.h"

#include <utility>

#include "api/errors.h"

namespace reprise::api {

std::string Reply::on(const engine::Event& event) {
    if (const auto* failure = std::get_if<engine::Failed>(&event.what)) {
        using enum engine::Failed::Fault;
        throw HttpError(failure->fault == request ? 400 : failure->fault == timing ? 503 : 500, failure->message);
    }
    if (const auto* token = std::get_if<engine::Token>(&event.what)) {
        text_.append(token->chosen.piece, token->chosen.token);
        const size_t sent = std::exchange(settled_, token->settled_bytes);
        return on_token(event, *token, text_.substr(sent, settled_ - sent));
    }
    if (const auto* finish = std::get_if<engine::Finished>(&event.what)) {
        finished_ = true;
        return on_finish(event, *finish);
    }
    if (!params_.stream || !params_.return_progress) return {};
    return on_progress(event, {static_cast<int32_t>(event.stats.prompt), static_cast<int32_t>(event.stats.reused),
                               static_cast<int32_t>(std::get<engine::Progress>(event.what).done),
                               (ggml_time_us() - event.stats.started) / 1000});
}

void Reply::parse(const std::function<void()>& feed) {
    try {
        feed();
    } catch (const std::runtime_error&) {
        state_.chat_session = {};
        // At a stream's end there is no text left, and what has been sent stands.
        if (!params_.stream || !finished_) state_.chat_msg = {};
        feed();
    }
}

server_slot_stats slot_stats_of(const engine::Stats& stats) {
    server_slot_stats timings;
    timings.n_prompt_cached = stats.reused;
    timings.n_prompt_processed = stats.computed;
    timings.n_gen = stats.generated;
    timings.t_start = stats.started;
    timings.t_prompt_last = stats.first_token;
    timings.t_gen_last = stats.last_token;
    return timings;
}

json Reply::timings_of(const engine::Stats& stats) const {
    json timings = slot_stats_of(stats).to_json();
    timings["cache_disk_n"] = stats.reused_from_disk;
    timings["cache_idle_n"] = stats.reused_from_idle;
    if (stats.drafted > 0) {
        timings["draft_n"] = stats.drafted;
        timings["draft_n_accepted"] = stats.accepted;
    }
    if (!why_.is_null()) timings["cache_why"] = why_;
    return timings;
}

}  // namespace reprise::api
