#include "api/reply.h"

#include <utility>

#include "api/errors.h"

namespace reprise::api {
namespace {

server_slot_stats timings_of(const engine::Stats& stats) {
    server_slot_stats timings;
    timings.n_prompt_cached = stats.reused;
    timings.n_prompt_processed = stats.computed;
    timings.n_gen = stats.generated;
    timings.t_start = stats.started;
    timings.t_prompt_last = stats.first_token;
    timings.t_gen_last = stats.last_token;
    return timings;
}

void add_own_timings(json& reply, const engine::Stats& stats) {
    json& last = reply.is_array() ? reply.back() : reply;
    if (!last.contains("timings")) return;
    last["timings"]["cache_disk_n"] = stats.reused_from_disk;
    last["timings"]["cache_idle_n"] = stats.reused_from_idle;
}

completion_token_output probabilities_of(const engine::Token& token) {
    completion_token_output output = {token.chosen.token, token.chosen.probability, token.chosen.piece};
    for (const engine::Candidate& other : token.likeliest)
        output.probs.push_back({other.token, other.piece, other.probability});
    return output;
}

stop_type stop_type_of(engine::StopReason reason) {
    if (reason == engine::StopReason::end_of_turn) return STOP_TYPE_EOS;
    return reason == engine::StopReason::stop_string ? STOP_TYPE_WORD : STOP_TYPE_LIMIT;
}

}  // namespace

Reply::Reply(task_params params, common_chat_session session, std::string prompt)
    : params_(std::move(params)), state_(std::move(session)), prompt_(std::move(prompt)) {}

template <class Result>
void Reply::describe(Result& result, const engine::Event& event) const {
    result.index = event.choice;
    result.id_slot = event.stats.slot;
    result.n_decoded = static_cast<int32_t>(event.stats.generated);
    result.n_prompt_tokens = static_cast<int32_t>(event.stats.prompt);
    result.n_prompt_tokens_cache = static_cast<int32_t>(event.stats.reused);
    result.post_sampling_probs = params_.post_sampling_probs;
    result.verbose = params_.verbose;
    result.res_type = params_.res_type;
    result.oaicompat_model = params_.oaicompat_model;
    result.oaicompat_cmpl_id = params_.oaicompat_cmpl_id;
}

std::optional<json> Reply::on(const engine::Event& event) {
    if (const auto* token = std::get_if<engine::Token>(&event.what)) return on_token(event, *token);
    if (const auto* finish = std::get_if<engine::Finished>(&event.what)) return on_finish(event, *finish);
    if (const auto* failure = std::get_if<engine::Failed>(&event.what))
        throw HttpError(failure->is_temporary ? 503 : 500, failure->message);
    if (!params_.stream || !params_.return_progress) return std::nullopt;

    server_task_result_cmpl_partial result;
    result.is_progress = true;
    result.progress = {static_cast<int32_t>(event.stats.prompt), static_cast<int32_t>(event.stats.reused),
                       static_cast<int32_t>(std::get<engine::Progress>(event.what).done),
                       (ggml_time_us() - event.stats.started) / 1000};
    return chunk(result, event);
}

std::optional<json> Reply::on_token(const engine::Event& event, const engine::Token& token) {
    text_.append(token.chosen.piece, token.chosen.token);
    const size_t sent = std::exchange(settled_, token.settled_bytes);
    if (!params_.stream) {
        if (params_.return_tokens) tokens_.push_back(token.chosen.token);
        if (params_.sampling.n_probs > 0) probabilities_.push_back(probabilities_of(token));
        return std::nullopt;
    }
    server_task_result_cmpl_partial result;
    result.content = text_.substr(sent, settled_ - sent);
    result.tokens = {token.chosen.token};
    result.prob_output = probabilities_of(token);
    if (params_.timings_per_token) result.stats = timings_of(event.stats);
    return chunk(result, event);
}

json Reply::on_finish(const engine::Event& event, const engine::Finished& finish) {
    finished_ = true;
    server_task_result_cmpl_final result;
    describe(result, event);
    result.stream = params_.stream;
    result.include_usage = params_.include_usage;
    result.stats = timings_of(event.stats);
    result.prompt = std::move(prompt_);
    result.truncated = finish.reason == engine::StopReason::context_full;
    result.n_tokens_cached = static_cast<int32_t>(event.stats.prompt + std::max<size_t>(event.stats.generated, 1) - 1);
    result.has_new_line = text_.text.find('\n') < settled_;
    result.stop = stop_type_of(finish.reason);
    result.stopping_word = finish.stop_string;
    result.response_fields = params_.response_fields;
    result.generation_params = params_;
    result.tokens = std::move(tokens_);
    // The tokens that only spell the stop string are not part of the answer.
    for (size_t end = text_.size(); result.stop == STOP_TYPE_WORD && !probabilities_.empty();
         probabilities_.pop_back()) {
        end -= probabilities_.back().text_to_send.size();
        if (end < settled_) break;
    }
    result.probs_output = std::move(probabilities_);
    if (!params_.stream) result.content = text_.substr(0, settled_);
    result.update(state_);
    json reply = result.to_json();
    add_own_timings(reply, event.stats);
    return reply;
}

json Reply::chunk(server_task_result_cmpl_partial& result, const engine::Event& event) {
    describe(result, event);
    result.update(state_);
    return result.to_json();
}

}  // namespace reprise::api
