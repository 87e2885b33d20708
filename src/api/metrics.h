// Running totals for /metrics, under llama-server's names. Thread-safe.
#pragma once

#include <mutex>
#include <string>

#include "engine/request.h"

namespace reprise::api {

class Metrics {
public:
    void note_answer(const engine::Stats& stats);
    // In Prometheus's text format.
    std::string report(size_t running, size_t waiting) const;

private:
    mutable std::mutex mutex_;
    double computed_ = 0;
    double reused_ = 0;
    double generated_ = 0;
    double prompt_seconds_ = 0;
    double answer_seconds_ = 0;
};

}  // namespace reprise::api
