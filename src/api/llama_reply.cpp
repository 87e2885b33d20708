#include "api/llama_reply.h"

#include <utility>

#include "api/errors.h"

namespace reprise::api {
namespace {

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

template <class Result>
void LlamaReply::describe(Result& result, const engine::Event& event) const {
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

std::string LlamaReply::failure(const std::exception_ptr& error) {
    return format_oai_sse(in_llama_terms(refusal_for(error)));
}

std::string LlamaReply::on_progress(const engine::Event& event, const result_prompt_progress& progress) {
    server_task_result_cmpl_partial result;
    result.is_progress = true;
    result.progress = progress;
    return chunk(result, event);
}

std::string LlamaReply::on_token(const engine::Event& event, const engine::Token& token, common_chat_input text) {
    if (!params_.stream) {
        if (params_.return_tokens) tokens_.push_back(token.chosen.token);
        if (params_.sampling.n_probs > 0) probabilities_.push_back(probabilities_of(token));
        return {};
    }
    server_task_result_cmpl_partial result;
    result.content = std::move(text);
    result.tokens = {token.chosen.token};
    result.prob_output = probabilities_of(token);
    if (params_.timings_per_token) result.stats = slot_stats_of(event.stats);
    return chunk(result, event);
}

std::string LlamaReply::on_finish(const engine::Event& event, const engine::Finished& finish) {
    server_task_result_cmpl_final result;
    describe(result, event);
    result.stream = params_.stream;
    result.include_usage = params_.include_usage;
    result.stats = slot_stats_of(event.stats);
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
    parse([&] { result.update(state_); });
    whole_ = result.to_json();
    json& last = whole_.is_array() ? whole_.back() : whole_;
    if (last.contains("timings")) last["timings"] = timings_of(event.stats);
    return params_.stream ? format_oai_sse(whole_) : "";
}

std::string LlamaReply::chunk(server_task_result_cmpl_partial& result, const engine::Event& event) {
    describe(result, event);
    parse([&] { result.update(state_); });
    return format_oai_sse(result.to_json());
}

json join_choices(std::vector<json> replies, size_t choices) {
    json joined = std::move(replies.front());
    json& usage = joined["usage"];
    const auto add = [](json& total, const json& more) { total = total.get<int64_t>() + more.get<int64_t>(); };
    for (size_t index = 1; index < replies.size(); ++index) {
        json& other = replies[index];
        joined["choices"].push_back(std::move(other["choices"][0]));
        add(usage["completion_tokens"], other["usage"]["completion_tokens"]);
        if (index % choices == 0) add(usage["prompt_tokens"], other["usage"]["prompt_tokens"]);
    }
    usage["total_tokens"] = usage["prompt_tokens"].get<int64_t>() + usage["completion_tokens"].get<int64_t>();
    return joined;
}

}  // namespace reprise::api
