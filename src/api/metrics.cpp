#include "api/metrics.h"

#include <cpp-httplib/httplib.h>

#include <utility>

#include "api/errors.h"
#include "api/service.h"

namespace reprise::api {
namespace {

double ratio(double a, double b) { return b > 0 ? a / b : 0; }

}  // namespace

class Metrics::Report {
public:
    // Unless it is given, the type follows from the name.
    Report& begin(const std::string& name, const char* help, const char* type = nullptr) {
        name_ = prefix + name;
        if (type == nullptr) type = name.ends_with("_total") ? "counter" : "gauge";
        text += string_format("# HELP %s %s\n# TYPE %s %s\n", name_.c_str(), help, name_.c_str(), type);
        return *this;
    }

    Report& add(auto value, const std::string& suffix = "") {
        text += string_format("%s%s %.15g\n", name_.c_str(), suffix.c_str(), static_cast<double>(value));
        return *this;
    }

    void add_tiers(size_t memory, size_t disk) { add(memory, R"({tier="memory"})").add(disk, R"({tier="disk"})"); }

    std::string prefix;
    std::string text;

private:
    std::string name_;
};

void Metrics::note_request(const engine::Stats& stats, const explain::Record& record) {
    const auto add = [](Work& work, size_t tokens, double seconds) {
        work = {work.tokens + static_cast<double>(tokens), work.seconds + seconds};
    };
    const double answer_seconds = static_cast<double>(stats.last_token - stats.first_token) / 1e6;
    const std::scoped_lock lock(mutex_);
    add(prompts_, stats.computed, record.seconds_computing);
    add(recent_prompts_, stats.computed, record.seconds_computing);
    add(answers_, stats.generated, answer_seconds);
    // The first token comes with the prompt.
    add(recent_answers_, std::max<size_t>(stats.generated, 1) - 1, answer_seconds);
    longest_ = std::max(longest_, stats.prompt + stats.generated);
    drafted_ += stats.drafted;
    accepted_ += stats.accepted;

    if (stats.reused > 0) ++hits_[record.from_disk > 0 ? 1 : 0];
    reused_[0] += record.from_memory;
    reused_[1] += record.from_disk;
    reused_from_idle_ += stats.reused_from_idle;
    by_cause_.at(static_cast<size_t>(record.diagnosis->cause)).add(record);
    if (stats.first_token == 0) return;
    const double seconds = record.seconds_waiting + record.seconds_computing;
    ++first_tokens_.at(std::ranges::lower_bound(kFirstTokenSeconds, seconds) - kFirstTokenSeconds.begin());
    first_token_seconds_ += seconds;
}

void Metrics::note_draft() {
    const std::scoped_lock lock(mutex_);
    ++drafts_;
}

void Metrics::note_accepted(size_t position_in_draft) {
    const std::scoped_lock lock(mutex_);
    accepted_at_.resize(std::max(accepted_at_.size(), position_in_draft + 1));
    ++accepted_at_[position_in_draft];
}

std::string Metrics::report(const engine::Load& load, Names names) {
    Report report;
    const std::scoped_lock lock(mutex_);
    report_as_llama_server(report, load, names);
    report_cache(report, load);
    return std::move(report.text);
}

void Metrics::report_as_llama_server(Report& report, const engine::Load& load, Names names) {
    const bool is_standard = names == Names::standard;
    const auto take_speed = [](Work& work) {
        return ratio(std::exchange(work.tokens, 0), std::exchange(work.seconds, 0));
    };
    report.prefix = is_standard ? "llamacpp_" : "llamacpp:";
    report.begin("prompt_tokens_total", "Prompt tokens computed.").add(prompts_.tokens);
    report.begin("prompt_tokens_cached_total", "Prompt tokens reused.").add(reused_[0] + reused_[1]);
    report.begin("prompt_seconds_total", "Time to first tokens.").add(prompts_.seconds);
    report.begin("tokens_predicted_total", "Tokens generated.").add(answers_.tokens);
    report.begin("tokens_predicted_seconds_total", "Time spent generating.").add(answers_.seconds);
    report.begin("n_decode_total", "Batches run for requests.").add(load.batches);
    report.begin("n_tokens_max", "The longest prompt and answer.", is_standard ? "gauge" : "counter").add(longest_);
    report.begin("spec_decode_num_drafts_total", "Drafts checked.").add(drafts_);
    report.begin("spec_decode_num_draft_tokens_total", "Tokens in drafts.").add(drafted_);
    report.begin("spec_decode_num_accepted_tokens_total", "Tokens of drafts that were right.").add(accepted_);
    if (!accepted_at_.empty())
        report.begin("spec_decode_num_accepted_tokens_per_pos_total", "Those, by their place in the draft.");
    for (size_t at = 0; at < accepted_at_.size(); ++at)
        report.add(accepted_at_[at], string_format(R"({position="%zu"})", at));
    report.begin("prompt_tokens_seconds", "Prompt tokens a second, since the last scrape.")
        .add(take_speed(recent_prompts_));
    report.begin("predicted_tokens_seconds", "Generated tokens a second, since the last scrape.")
        .add(take_speed(recent_answers_));
    report.begin("requests_processing", "Requests that have a slot.").add(load.running);
    report.begin("requests_deferred", "Requests waiting for one.").add(load.waiting);
    report.begin("n_busy_slots_per_decode", "Requests running during the average batch.")
        .add(ratio(static_cast<double>(load.busy_slots), static_cast<double>(load.batches)));
}

void Metrics::report_cache(Report& report, const engine::Load& load) const {
    const auto add_causes = [&](auto field, size_t first) {
        for (size_t cause = first; cause < by_cause_.size(); ++cause)
            report.add(by_cause_.at(cause).*field, string_format(R"({cause="%s"})", explain::kCauseNames.at(cause)));
    };
    report.prefix = "reprise_";
    report.begin("cache_hits_total", "Requests that reused tokens, by the slowest tier that gave any.")
        .add_tiers(hits_[0], hits_[1]);
    report.begin("cache_reused_tokens_total", "Prompt tokens reused.").add_tiers(reused_[0], reused_[1]);
    report.begin("cache_idle_tokens_total", "Reused tokens that were computed ahead while idle.")
        .add(reused_from_idle_);
    report.begin("requests_total", "Requests, by why they computed what they did.");
    add_causes(&explain::Totals::requests, 0);
    report.begin("cache_wasted_tokens_total", "Tokens computed although their text had been computed before.");
    add_causes(&explain::Totals::lost, 1);
    report.begin("cache_wasted_seconds_total", "Time spent on those.");
    add_causes(&explain::Totals::seconds_lost, 1);
    report.begin("cache_evictions_total", "Runs of rows and snapshots evicted.")
        .add_tiers(load.memory.evictions, load.disk.evictions);
    report.begin("cache_bytes", "The size of the cache.").add_tiers(load.memory.bytes, load.disk.bytes);
    report.begin("cache_budget_bytes", "Its limit.").add_tiers(load.memory.budget, load.disk.budget);

    report.begin("time_to_first_token_seconds", "From joining the queue to the first token.", "histogram");
    size_t count = 0;
    for (size_t bucket = 0; bucket < first_tokens_.size(); ++bucket) {
        const std::string limit =
            bucket < kFirstTokenSeconds.size() ? string_format("%g", kFirstTokenSeconds.at(bucket)) : "+Inf";
        report.add(count += first_tokens_.at(bucket), "_bucket{le=\"" + limit + "\"}");
    }
    report.add(first_token_seconds_, "_sum").add(count, "_count");
}

void metrics(const Exchange& exchange) {
    const Service& service = exchange.service;
    if (!service.params.endpoint_metrics)
        throw HttpError(501, "/metrics needs the server to be started with --metrics");
    const bool is_standard = exchange.request.has_param("names");
    if (is_standard && exchange.request.get_param_value("names") != "standard")
        throw std::invalid_argument("'names' can only be standard");
    const engine::Load load = service.generates() ? service.engine().load() : engine::Load();
    exchange.response.set_header("Process-Start-Time-Unix", std::to_string(service.metrics.started()));
    exchange.reply_with(
        service.metrics.report(load, is_standard ? Metrics::Names::standard : Metrics::Names::llama_server),
        "text/plain; version=0.0.4");
}

}  // namespace reprise::api
