// Recognises prompts that were sent before a restart, by the traces that they left in the disk cache. Thread-safe.
#pragma once

#include <mutex>
#include <unordered_map>

#include "explain/diagnosis.h"
#include "store/traces.h"

namespace reprise::explain {

// What decides a prompt's tokens and its state.
struct Setup {
    uint64_t hash = 0;
    std::string model;  // its file's name
};

// Call before the answer is added to `sent`. Only the same `owner` will recognise it.
store::Trace trace_of(const Sent& sent, const Scope& owner, const Setup& setup);

class EarlierRuns {
public:
    // `traces` has the newest first.
    EarlierRuns(const std::vector<store::Trace>& traces, Setup setup);

    // Each trace is used once, since the journal then knows more.
    Diagnosis diagnose(const Sent& now, const Scope& owner);

private:
    struct Known {
        store::Trace trace;
        size_t demand_since = 0;  // its own too
    };

    std::optional<Known> take_longest(const Sent& now, const Scope& owner);

    Setup setup_;
    std::mutex mutex_;
    std::unordered_map<uint64_t, Known> known_;
};

}  // namespace reprise::explain
