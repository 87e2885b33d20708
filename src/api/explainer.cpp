#include "api/explainer.h"

#include <log.h>

#include "api/prompts.h"
#include "chat/tokenizer.h"
#include "explain/budget.h"
#include "explain/diagnose.h"
#include "explain/text.h"

namespace reprise::api {
namespace {

using State = explain::Record::State;

double seconds(int64_t microseconds) { return static_cast<double>(microseconds) / 1e6; }

explain::Setup setup_of(const engine::EngineOptions& options, const std::string& rendering) {
    const uint64_t state = explain::hash_of(std::as_bytes(std::span(options.identity.state)));
    return {explain::hash_of(rendering, state), options.caches.disk ? options.caches.disk->model : ""};
}

std::string cause_of(const explain::Record& record) {
    std::string cause = describe(*record.diagnosis);
    if (record.lost() == 0) return cause;
    return cause + string_format(" (%zu tokens and %.0f ms lost)", record.lost(), record.seconds_lost() * 1e3);
}

}  // namespace

Explainer::Explainer(engine::Engine& engine, const llama_vocab& vocabulary, const std::string& rendering,
                     Metrics& metrics)
    : engine_(engine),
      metrics_(metrics),
      text_of_([&vocabulary](KeySpan keys) { return chat::text_of(vocabulary, keys); }),
      setup_(setup_of(engine.options(), rendering)) {}

explain::Diagnosis Explainer::diagnose(const explain::Sent& sent, const Scope& owner) {
    std::call_once(has_read_traces_, [&] {
        if (const auto traces = engine_.earlier_traces(); traces.valid()) earlier_runs_.emplace(traces.get(), setup_);
    });
    explain::Diagnosis in_this_run = explain::diagnose(sent, journal_.prompts(owner), text_of_);
    if (!earlier_runs_ || !sent.uses_cache) return in_this_run;
    explain::Diagnosis before = earlier_runs_->diagnose(sent, owner);
    return before.lost > in_this_run.lost ? std::move(before) : std::move(in_this_run);
}

Explainer::Watch::Watch(Explainer& explainer, const std::string& route, const engine::Prompt& prompt, bool uses_cache,
                        std::function<explain::Outline()> outline)
    : explainer_(explainer),
      prompt_(prompt),
      owner_(owner_of(prompt.scope)),
      outline_(std::move(outline)),
      sent_{.adapters = prompt.scope.substr(owner_.size()), .prompt = prompt.keys.size(), .uses_cache = uses_cache},
      record_{.time = std::chrono::system_clock::now(), .route = route, .prompt = prompt.keys.size()} {
    explainer_.journal_.write(owner_, record_);
}

Explainer::Watch::~Watch() {
    try {
        if (!record_.has_ended()) end(State::stopped);
    } catch (const std::exception& error) {
        LOG_WRN("a stopped request was not recorded: %s\n", error.what());
    }
}

void Explainer::Watch::on(const engine::Event& event) {
    if (std::holds_alternative<engine::Failed>(event.what)) return;
    if (event.stats.drafted > stats_.drafted) {
        explainer_.metrics_.note_draft();
        drafted_position_ = 0;
    }
    for (size_t accepted = stats_.accepted; accepted < event.stats.accepted; ++accepted)
        explainer_.metrics_.note_accepted(drafted_position_++);
    stats_ = event.stats;
    if (!record_.diagnosis) start();
    if (const auto* token = std::get_if<engine::Token>(&event.what)) sent_.keys.push_back(token->chosen.token);
    const bool is_answering = stats_.first_token > 0;
    record_.state = is_answering ? State::answering : State::prefilling;
    record_.computed = stats_.computed;
    record_.generated = stats_.generated;
    record_.seconds_computing = seconds((is_answering ? stats_.first_token : ggml_time_us()) - stats_.started);
    explainer_.journal_.write(owner_, record_);
}

void Explainer::Watch::finish(const common_chat_msg& answer) {
    if (sent_.outline.is_chat()) {
        sent_.outline.messages.push_back(explain::message_of(answer.to_json_oaicompat()));
    } else if (!sent_.outline.text.empty()) {
        sent_.outline.text += explainer_.text_of_(KeySpan(sent_.keys).subspan(sent_.prompt));
    }
    end(State::done);
}

void Explainer::Watch::start() {
    sent_.id = record_.id;
    sent_.keys = prompt_.keys;
    sent_.hash_prefixes();
    sent_.outline = outline_();
    sent_.reused = stats_.reused;
    sent_.holding = stats_.holding;
    sent_.demand_before = explainer_.journal_.add_demand(explain::demand_of_prompt(sent_));
    record_.from_memory = stats_.reused - stats_.reused_from_disk;
    record_.from_disk = stats_.reused_from_disk;
    record_.seconds_waiting = seconds(stats_.started - stats_.submitted);
    record_.diagnosis = std::make_shared<explain::Diagnosis>(explainer_.diagnose(sent_, owner_));
    trace_ = explain::trace_of(sent_, owner_, explainer_.setup_);
}

void Explainer::Watch::end(State state) {
    record_.state = state;
    const std::optional<explain::Advice> advice = explainer_.journal_.write(owner_, record_);
    if (!record_.diagnosis) return;
    explainer_.metrics_.note_request(stats_, record_);
    if (state == State::done) {
        LOG_INF("slot %d: %s; %s\n", stats_.slot, engine::summary(stats_).c_str(), cause_of(record_).c_str());
    } else if (record_.diagnosis->is_miss()) {
        LOG_INF("slot %d: stopped early; %s\n", stats_.slot, cause_of(record_).c_str());
    }
    if (advice) {
        LOG_INF("advice: %s So far: %zu misses, %zu tokens, %.1f s.\n", advice->text.c_str(), advice->misses,
                advice->lost, advice->seconds);
    }

    if (stats_.first_token > 0) explainer_.engine_.leave_trace(std::move(*trace_));
    explainer_.journal_.add_demand(explain::demand_of_answer(sent_, stats_.generated));
    // An answer's last token has not been computed.
    sent_.keys.resize(stats_.generated > 0 ? sent_.keys.size() - 1
                                           : std::min(sent_.prompt, stats_.reused + stats_.computed));
    sent_.keys.shrink_to_fit();
    sent_.hash_prefixes();
    if (!sent_.keys.empty()) explainer_.journal_.remember(owner_, std::make_shared<explain::Sent>(std::move(sent_)));
}

}  // namespace reprise::api
