#include "api/metrics.h"

#include "api/errors.h"
#include "api/service.h"

namespace reprise::api {

void Metrics::note_answer(const engine::Stats& stats) {
    const std::scoped_lock lock(mutex_);
    computed_ += static_cast<double>(stats.computed);
    reused_ += static_cast<double>(stats.reused);
    generated_ += static_cast<double>(stats.generated);
    prompt_seconds_ += static_cast<double>(stats.first_token - stats.started) / 1e6;
    answer_seconds_ += static_cast<double>(stats.last_token - stats.first_token) / 1e6;
}

std::string Metrics::report(size_t running, size_t waiting) const {
    std::string text;
    const auto add = [&](const std::string& name, const char* help, double value) {
        const char* type = name.ends_with("_total") ? "counter" : "gauge";
        const std::string full = "llamacpp:" + name;
        text += string_format("# HELP %s %s\n# TYPE %s %s\n%s %.15g\n", full.c_str(), help, full.c_str(), type,
                              full.c_str(), value);
    };
    const std::scoped_lock lock(mutex_);
    add("prompt_tokens_total", "Prompt tokens computed.", computed_);
    add("prompt_tokens_cached_total", "Prompt tokens reused.", reused_);
    add("prompt_seconds_total", "Time to first tokens.", prompt_seconds_);
    add("tokens_predicted_total", "Tokens generated.", generated_);
    add("tokens_predicted_seconds_total", "Time spent generating.", answer_seconds_);
    add("requests_processing", "Requests that have a slot.", static_cast<double>(running));
    add("requests_deferred", "Requests waiting for one.", static_cast<double>(waiting));
    return text;
}

void metrics(const Exchange& exchange) {
    const Service& service = exchange.service;
    if (!service.params.endpoint_metrics)
        throw HttpError(501, "/metrics needs the server to be started with --metrics");
    const engine::Load load = service.generates() ? service.engine().load() : engine::Load();
    exchange.reply_with(service.metrics.report(load.running, load.waiting), "text/plain; version=0.0.4");
}

}  // namespace reprise::api
