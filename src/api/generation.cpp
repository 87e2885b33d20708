#include "api/generation.h"

#include <cpp-httplib/httplib.h>

#include <algorithm>

#include "api/errors.h"
#include "api/llama_reply.h"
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

std::unique_ptr<Reply> reply_for(const Service& service, const task_params& params, const Generation& generation,
                                 const Keys& prompt) {
    if (generation.dialect.make_reply) return generation.dialect.make_reply(params, generation.session);
    const bool repeats_prompt = params.res_type == TASK_RESPONSE_TYPE_NONE || params.verbose;
    return std::make_unique<LlamaReply>(params, generation.session,
                                        repeats_prompt ? chat::text_of(service.vocabulary(), prompt) : "");
}

// The requests of one exchange, from their submission until all are answered or the client goes away.
class Run {
public:
    Run(const Exchange& exchange, const task_params& params, Generation generation,
        std::vector<engine::Request> requests)
        : service_(exchange.service),
          generation_(std::move(generation)),
          is_closed_(exchange.request.is_connection_closed),
          ping_interval_(params.sse_ping_interval),
          is_streamed_(params.stream),
          unfinished_(requests.size()),
          ticket_(service_.engine().submit(std::move(requests))) {
        for (const engine::Prompt& prompt : generation_.prompts) {
            for (int choice = 0; choice < params.n_cmpl; ++choice)
                replies_.push_back(reply_for(service_, params, generation_, prompt.keys));
        }
    }

    bool is_finished() const { return unfinished_ == 0; }

    // Returns at the end, when the client has gone (with false), or when it is time for a sign of life.
    bool advance(const std::function<bool(const std::string&)>& write) {
        constexpr std::chrono::milliseconds kPoll(20);
        for (auto last_write = Clock::now(); !is_finished();) {
            if (ping_interval_.count() > 0 && Clock::now() >= last_write + ping_interval_) break;
            const std::optional<engine::Event> event = ticket_.next(kPoll);
            if (is_closed_()) return false;
            const std::string text = event ? on(*event) : "";
            if (text.empty()) continue;
            if (!write(text)) return false;
            last_write = Clock::now();
        }
        return true;
    }

    json whole() {
        std::vector<json> all;
        all.reserve(replies_.size());
        for (const auto& reply : replies_) all.push_back(reply->take_whole());
        if (all.size() == 1) return std::move(all.front());
        if (generation_.dialect.format == TASK_RESPONSE_TYPE_NONE) return all;
        return join_choices(std::move(all), replies_.size() / generation_.prompts.size());
    }

    // The body of a reply whose headers have gone. Unless it is streamed, white space keeps the client waiting.
    bool write_body(httplib::DataSink& sink) {
        const auto write = [&](const std::string& text) {
            return text.empty() || sink.write(text.data(), text.size());
        };
        Reply& first = *replies_.front();
        try {
            bool is_open = write(is_streamed_ ? first.opening(generation_.prompts.front().keys.size()) : " ");
            while (is_open && !is_finished())
                is_open = advance(write) && (is_finished() || write(is_streamed_ ? first.keep_alive() : " "));
            if (!is_open) return false;
            write(is_streamed_ ? first.closing() : whole().dump_safe());
        } catch (const std::exception&) {
            // A body that breaks off is an error to any client; one that ends with a 200 would not be.
            if (!is_streamed_) return false;
            write(first.failure(std::current_exception()));
        }
        sink.done();
        return true;
    }

private:
    std::string on(const engine::Event& event) {
        Reply& reply = *replies_[event.choice];
        std::string text = reply.on(event);
        if (!reply.finished()) return text;
        // Before the client hears, so that its next request cannot come first.
        if (replies_.size() == 1 && generation_.on_answer) generation_.on_answer(reply.message(), event.stats.slot);
        LOG_INF("slot %d: %s\n", event.stats.slot, engine::summary(event.stats).c_str());
        service_.metrics.note_answer(event.stats);
        --unfinished_;
        return text;
    }

    const Service& service_;
    Generation generation_;
    std::function<bool()> is_closed_;
    std::chrono::seconds ping_interval_;
    bool is_streamed_;
    size_t unfinished_;
    engine::Ticket ticket_;
    std::vector<std::unique_ptr<Reply>> replies_;
};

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
