// Follows each request from its arrival to its end: diagnoses it, and tells the journal, the metrics and the log.
#pragma once

#include <chat.h>

#include <mutex>
#include <optional>

#include "api/metrics.h"
#include "engine/engine.h"
#include "explain/earlier_runs.h"
#include "explain/journal.h"

namespace reprise::api {

// What the requests of one server share. Thread-safe. All that it is given must outlive it.
class Explainer {
public:
    // `rendering` is the template and whatever else decides a chat's text.
    Explainer(engine::Engine& engine, const llama_vocab& vocabulary, const std::string& rendering, Metrics& metrics);

    const explain::Journal& journal() const { return journal_; }

    // One request, used by one thread at a time. The work is done on that thread, while the engine computes.
    class Watch {
    public:
        // `prompt` must outlive it. `outline` is called once the request starts.
        Watch(Explainer& explainer, const std::string& route, const engine::Prompt& prompt, bool uses_cache,
              std::function<explain::Outline()> outline);
        Watch(const Watch&) = delete;
        Watch& operator=(const Watch&) = delete;
        // If it has not finished, it is recorded as stopped.
        ~Watch();

        void on(const engine::Event& event);
        // Call after the last event.
        void finish(const common_chat_msg& answer);
        const explain::Record& record() const { return record_; }

    private:
        void start();
        void end(explain::Record::State state);

        Explainer& explainer_;
        const engine::Prompt& prompt_;
        Scope owner_;
        std::function<explain::Outline()> outline_;
        explain::Sent sent_;
        explain::Record record_;
        std::optional<store::Trace> trace_;
        engine::Stats stats_;
        size_t drafted_position_ = 0;
    };

private:
    explain::Diagnosis diagnose(const explain::Sent& sent, const Scope& owner);

    engine::Engine& engine_;
    Metrics& metrics_;
    explain::TextOf text_of_;
    explain::Setup setup_;
    explain::Journal journal_;
    std::once_flag has_read_traces_;
    std::optional<explain::EarlierRuns> earlier_runs_;
};

}  // namespace reprise::api
