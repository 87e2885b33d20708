// Running totals for /metrics: llama-server's, under its names, and the cache's. Thread-safe.
#pragma once

#include <array>
#include <ctime>
#include <mutex>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "explain/journal.h"

namespace reprise::api {

class Metrics {
public:
    // llama-server's names have a colon, which Prometheus accepts but its linter keeps for recording rules.
    enum class Names : uint8_t { llama_server, standard };

    void note_request(const engine::Stats& stats, const explain::Record& record);
    void note_draft();
    void note_accepted(size_t position_in_draft);

    // In Prometheus's text format. The two speeds are of what has ended since the last report.
    std::string report(const engine::Load& load, Names names);
    std::time_t started() const { return started_; }

private:
    class Report;
    struct Work {
        double tokens = 0;
        double seconds = 0;
    };
    static constexpr std::array kFirstTokenSeconds = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.,
                                                      2.5,  5.,    10.,  30., 60.,  300.};

    void report_as_llama_server(Report& report, const engine::Load& load, Names names);
    void report_cache(Report& report, const engine::Load& load) const;

    const std::time_t started_ = std::time(nullptr);
    std::mutex mutex_;  // guards the rest
    Work prompts_, answers_;
    Work recent_prompts_, recent_answers_;
    size_t longest_ = 0;
    size_t drafts_ = 0;
    size_t drafted_ = 0;
    size_t accepted_ = 0;
    std::vector<size_t> accepted_at_;

    std::array<size_t, 2> hits_ = {};  // in memory, and on disk
    std::array<size_t, 2> reused_ = {};
    size_t reused_from_idle_ = 0;
    std::array<explain::Totals, explain::kCauseNames.size()> by_cause_;
    std::array<size_t, kFirstTokenSeconds.size() + 1> first_tokens_ = {};
    double first_token_seconds_ = 0;
};

}  // namespace reprise::api
