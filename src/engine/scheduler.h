// Continuous batching: admits waiting jobs to slots, and alternates one token for every stream with one chunk of one
// prompt. Not thread-safe.
//
// The running jobs' keys always fit the context together. A job waits until they would; when answers outgrow it, the
// newest job is parked in the cache and resumed later, so none fails because of another.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "engine/job.h"

namespace reprise::engine {

class Scheduler {
public:
    // Told of each job when it first starts; may add to its stats.
    using OnStart = std::function<void(Job&)>;

    Scheduler(model::Model& model, Caches& caches, Slots& slots, OnStart on_start);

    void add(std::unique_ptr<Job> job) { waiting_.push_back(std::move(job)); }
    size_t jobs() const { return waiting_.size() + running_.size(); }
    size_t running() const { return running_.size(); }

    // Runs one batch of streams for each choice of adapters, and one of a prompt.
    void step();
    // Brings the cache up to date with the running jobs.
    void save_progress();
    // Fails every job, keeping its progress.
    void abandon_all(const std::string& reason);

private:
    void drop_cancelled();
    void admit();
    bool waits_for_shared_prefix(const Job& job);
    void start(Job& job);
    void park_until_all_fit();
    void decode();
    void prefill();
    void decode_together(const std::vector<Job*>& streams);
    Keys draft_for(Job& job);
    void check_draft(Job& job, Keys draft);
    bool sample(Job& job, int output);
    void end_if_finished(Job& job);
    void stop(Job& job);
    void fail(Job& job, const std::string& reason, Failed::Fault fault = Failed::Fault::server);
    size_t running_keys() const;

    model::Model& model_;
    Caches& caches_;
    Slots& slots_;
    OnStart on_start_;
    std::deque<std::unique_ptr<Job>> waiting_;
    std::vector<std::unique_ptr<Job>> running_;  // oldest first; one without a slot has just ended
    bool oldest_prompt_next_ = false;
};

}  // namespace reprise::engine
