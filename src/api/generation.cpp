#include "api/generation.h"

#include <cpp-httplib/httplib.h>

#include <algorithm>

#include "api/errors.h"
#include "api/reply.h"
#include "chat/settings.h"

namespace reprise::api {
namespace {

using Clock = std::chrono::steady_clock;

void refuse_unless(bool acceptable, const std::string& message) {
    if (!acceptable) throw std::invalid_argument(message);
}

task_params checked_settings(const Service& service, const json& settings, const Generation& generation) {
    constexpr int kMostProbabilities = 1000;
    constexpr size_t kMostStops = 256;
    task_params params = chat::parse_settings(service.model.vocabulary(), service.params, settings, generation.session);
    refuse_unless(params.lora.empty(), "lora is not implemented");
    refuse_unless(params.n_indent == 0, "n_indent is not implemented");
    refuse_unless(params.t_max_predict_ms <= 0, "t_max_predict_ms is not implemented");
    refuse_unless(params.sampling.n_probs <= kMostProbabilities,
                  "at most " + std::to_string(kMostProbabilities) + " probabilities can be given for a token");
    refuse_unless(params.antiprompt.size() <= kMostStops,
                  "at most " + std::to_string(kMostStops) + " stop strings can be given");
    // These size buffers, and can never reach further back than the context does.
    for (int32_t* reach : {&params.sampling.penalty_last_n, &params.sampling.dry_penalty_last_n}) {
        *reach = std::min(*reach, static_cast<int32_t>(service.model.capacity()));
    }
    params.sampling.backend_sampling = false;

    params.res_type = generation.dialect == Dialect::llama ? TASK_RESPONSE_TYPE_NONE : TASK_RESPONSE_TYPE_OAI_CHAT;
    params.oaicompat_model = service.model_name();
    params.oaicompat_cmpl_id = gen_chatcmplid();
    return params;
}

engine::Request request_for(const engine::Prompt& prompt, const task_params& params, int choice, int slot) {
    engine::Request request = {prompt, params.sampling, params.antiprompt};
    if (params.n_predict >= 0) request.max_tokens = params.n_predict;
    if (request.sampling.seed != LLAMA_DEFAULT_SEED) request.sampling.seed += choice;
    if (slot != -1 && choice == 0) request.slot = slot;
    request.use_cache = params.cache_prompt;
    request.probabilities_after_sampling = params.post_sampling_probs;
    return request;
}

// The requests of one exchange, from their submission until all are answered or the client goes away.
class Run {
public:
    Run(const Exchange& exchange, const task_params& params, Generation generation,
        std::vector<engine::Request> requests)
        : generation_(std::move(generation)),
          is_closed_(exchange.request.is_connection_closed),
          ping_interval_(params.sse_ping_interval),
          unfinished_(requests.size()),
          ticket_(exchange.service.engine.submit(std::move(requests))) {
        for (const engine::Prompt& prompt : generation_.prompts) {
            const bool repeats_prompt = generation_.dialect == Dialect::llama || params.verbose;
            const llama_tokens tokens =
                repeats_prompt ? llama_tokens(prompt.keys.begin(), prompt.keys.end()) : llama_tokens();
            const std::string text = common_detokenize(&exchange.service.model.vocabulary(), tokens, true);
            for (int choice = 0; choice < params.n_cmpl; ++choice)
                replies_.emplace_back(params, generation_.session, text);
        }
    }

    std::optional<json> collect() {
        std::vector<json> whole(replies_.size());
        const auto keep = [&](size_t choice, json reply) { whole[choice] = std::move(reply); };
        if (!pump(keep, [] {})) return std::nullopt;
        return whole.size() == 1 ? std::move(whole.front()) : generation_.join(std::move(whole));
    }

    bool stream(httplib::DataSink& sink) {
        Clock::time_point last_write = Clock::now();
        const auto write = [&](const std::string& text) {
            if (text.empty()) return;
            is_broken_ |= !sink.write(text.data(), text.size());
            last_write = Clock::now();
        };
        const auto keep_alive = [&] {
            if (ping_interval_.count() > 0 && Clock::now() >= last_write + ping_interval_) write(":\n\n");
        };
        try {
            if (!pump([&](size_t, const json& chunks) { write(format_oai_sse(chunks)); }, keep_alive)) return false;
            if (generation_.dialect != Dialect::llama) write("data: [DONE]\n\n");
        } catch (const std::exception&) {
            write(format_oai_sse(error_body(std::current_exception())));
        }
        sink.done();
        return true;
    }

private:
    // False if the client went away.
    bool pump(const std::function<void(size_t, json)>& deliver, const std::function<void()>& meanwhile) {
        constexpr std::chrono::milliseconds kPoll(20);
        while (unfinished_ > 0) {
            const std::optional<engine::Event> event = ticket_.next(kPoll);
            if (is_broken_ || is_closed_()) return false;
            meanwhile();
            if (!event) continue;
            Reply& reply = replies_[event->choice];
            std::optional<json> content = reply.on(*event);
            // Before the client hears, so that its next request cannot come first.
            if (reply.finished() && replies_.size() == 1 && generation_.on_answer)
                generation_.on_answer(reply.message(), event->stats.slot);
            if (content) deliver(event->choice, std::move(*content));
            if (!reply.finished()) continue;
            LOG_INF("slot %d: %s\n", event->stats.slot, engine::summary(event->stats).c_str());
            --unfinished_;
        }
        return true;
    }

    Generation generation_;
    std::function<bool()> is_closed_;
    bool is_broken_ = false;
    std::chrono::seconds ping_interval_;
    size_t unfinished_;
    engine::Ticket ticket_;
    std::vector<Reply> replies_;
};

}  // namespace

Scope scope_of(const json& body) {
    const json salt = body.value("cache_salt", json());
    refuse_unless(salt.is_null() || salt.is_string(), "cache_salt must be a string");
    return salt.is_null()
               ? Scope()
               : store::hex(std::as_bytes(std::span<const uint8_t>(store::digest_of(salt.get<std::string>()))));
}

engine::Prompt prompt_from(const Scope& scope, chat::Tokenized tokenized) {
    return {scope, std::move(tokenized.keys), std::move(tokenized.message_starts),
            std::move(tokenized.attachment_starts)};
}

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
    if (params.stream) {
        exchange.response.set_header("Cache-Control", "no-cache");
        exchange.response.set_chunked_content_provider(
            "text/event-stream", [run](size_t, httplib::DataSink& sink) { return run->stream(sink); });
    } else if (const std::optional<json> whole = run->collect()) {
        exchange.reply(*whole);
    }
}

}  // namespace reprise::api
