#include "api/run.h"

#include <cpp-httplib/httplib.h>

#include "api/cache_report.h"
#include "api/llama_reply.h"

namespace reprise::api {
namespace {

using Clock = std::chrono::steady_clock;

std::unique_ptr<Reply> reply_for(const Service& service, const task_params& params, const Generation& generation,
                                 const Keys& prompt) {
    if (generation.dialect.make_reply) return generation.dialect.make_reply(params, generation.session);
    const bool repeats_prompt = params.res_type == TASK_RESPONSE_TYPE_NONE || params.verbose;
    return std::make_unique<LlamaReply>(params, generation.session,
                                        repeats_prompt ? chat::text_of(service.vocabulary(), prompt) : "");
}

}  // namespace

Run::Run(const Exchange& exchange, const task_params& params, Generation generation,
         std::vector<engine::Request> requests)
    : generation_(std::move(generation)),
      is_closed_(exchange.request.is_connection_closed),
      ping_interval_(params.sse_ping_interval),
      is_streamed_(params.stream),
      unfinished_(requests.size()),
      ticket_(exchange.service.engine().submit(std::move(requests))) {
    for (size_t index = 0; index < generation_.prompts.size(); ++index) {
        const engine::Prompt& prompt = generation_.prompts[index];
        const auto outline = [this, index] {
            return generation_.outline ? generation_.outline(index) : explain::Outline();
        };
        for (int choice = 0; choice < params.n_cmpl; ++choice) {
            replies_.push_back(reply_for(exchange.service, params, generation_, prompt.keys));
            watches_.emplace_back(exchange.service.explainer(), exchange.request.path, prompt, params.cache_prompt,
                                  outline);
        }
    }
}

bool Run::advance(const std::function<bool(const std::string&)>& write) {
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

json Run::whole() {
    std::vector<json> all;
    all.reserve(replies_.size());
    for (const auto& reply : replies_) all.push_back(reply->take_whole());
    if (all.size() == 1) return std::move(all.front());
    if (generation_.dialect.format == TASK_RESPONSE_TYPE_NONE) return all;
    return join_choices(std::move(all), replies_.size() / generation_.prompts.size());
}

bool Run::write_body(httplib::DataSink& sink) {
    const auto write = [&](const std::string& text) { return text.empty() || sink.write(text.data(), text.size()); };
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

std::string Run::on(const engine::Event& event) {
    Reply& reply = *replies_[event.choice];
    Explainer::Watch& watch = watches_[event.choice];
    watch.on(event);
    if (std::holds_alternative<engine::Finished>(event.what)) reply.explain(why_of(watch.record()));
    std::string text = reply.on(event);
    if (!reply.finished()) return text;
    // Before the client hears, so that its next request cannot come first.
    if (replies_.size() == 1 && generation_.on_answer) generation_.on_answer(reply.message(), event.stats.slot);
    watch.finish(reply.message());
    --unfinished_;
    return text;
}

}  // namespace reprise::api
