#include "api/generation.h"

#include <cpp-httplib/httplib.h>

#include <algorithm>

#include "api/errors.h"
#include "api/run.h"
#include "chat/settings.h"

namespace reprise::api {
namespace {

void refuse_unless(bool acceptable, const std::string& message) {
    if (!acceptable) throw std::invalid_argument(message);
}

task_params checked_settings(const Service& service, const json& settings, const Generation& generation) {
    constexpr int kMostProbabilities = 1000;
    constexpr size_t kMostStops = 256;
    task_params params = chat::parse_settings(service.vocabulary(), service.params, settings, generation.session);
    refuse_unless(params.n_indent == 0, "n_indent is not implemented");
    refuse_unless(params.t_max_predict_ms <= 0, "t_max_predict_ms is not implemented");
    refuse_unless(params.sampling.n_probs <= kMostProbabilities,
                  "at most " + std::to_string(kMostProbabilities) + " probabilities can be given for a token");
    refuse_unless(params.antiprompt.size() <= kMostStops,
                  "at most " + std::to_string(kMostStops) + " stop strings can be given");
    refuse_unless(params.n_cmpl == 1 || !generation.dialect.make_reply, "this route gives one choice");
    // These size buffers, and can never reach further back than the context does.
    for (int32_t* reach : {&params.sampling.penalty_last_n, &params.sampling.dry_penalty_last_n}) {
        *reach = std::min(*reach, static_cast<int32_t>(service.capacity()));
    }
    params.sampling.backend_sampling = false;

    params.res_type = generation.dialect.format;
    params.oaicompat_model = service.model_name();
    params.oaicompat_cmpl_id = gen_chatcmplid();
    return params;
}

engine::Request request_for(const engine::Prompt& prompt, const task_params& params, int choice, int slot) {
    engine::Request request = {prompt, params.sampling, params.antiprompt};
    if (params.n_predict >= 0) request.max_tokens = params.n_predict;
    if (request.sampling.seed != LLAMA_DEFAULT_SEED) request.sampling.seed += choice;
    if (slot != -1 && choice == 0) request.slot = slot;
    request.longest_draft = params.speculative.draft.n_max;
    request.use_cache = params.cache_prompt;
    request.probabilities_after_sampling = params.post_sampling_probs;
    return request;
}

}  // namespace

void generate(const Exchange& exchange, const json& settings, Generation generation) {
    const task_params params = checked_settings(exchange.service, settings, generation);
    std::vector<engine::Request> requests;
    for (const engine::Prompt& prompt : generation.prompts) {
        for (int choice = 0; choice < params.n_cmpl; ++choice) {
            requests.push_back(request_for(prompt, params, choice, json_value(settings, "id_slot", -1)));
            requests.back().show_special = exchange.service.params.special;
        }
    }
    const auto run = std::make_shared<Run>(exchange, params, std::move(generation), std::move(requests));
    // A reply that is not streamed keeps its status open for as long as a client can be expected to wait in silence.
    if (!params.stream && !run->advance({})) return;
    if (run->is_finished()) return exchange.reply(run->whole());
    exchange.response.set_header("Cache-Control", "no-cache");
    exchange.response.set_chunked_content_provider(
        params.stream ? "text/event-stream" : kJsonType,
        [run](size_t, httplib::DataSink& sink) { return run->write_body(sink); });
}

}  // namespace reprise::api
