// The engine that `serve` and `complete` share: one thread that owns the model's context and the cache.
//
// Thread-safe. The model must outlive it, and must not be run by anyone else meanwhile.
#pragma once

#include <condition_variable>
#include <deque>
#include <filesystem>
#include <functional>
#include <mutex>
#include <thread>

#include "cache/survey.h"
#include "engine/conversation_files.h"
#include "engine/scheduler.h"

namespace reprise::engine {

struct EngineOptions {
    CacheOptions caches;
    cache::Identity identity = {};  // needed only for state files
    size_t most_jobs = 256;         // running and waiting
};

struct SlotStatus {
    bool busy = false;
    size_t tokens = 0;
    Scope scope;
};

struct Load {
    size_t running = 0;
    size_t waiting = 0;
    size_t batches = 0;     // for requests, so far
    size_t busy_slots = 0;  // summed over those
    cache::TierUsage memory;
    cache::TierUsage disk;
};

class Engine {
public:
    // `ready` is touched memory for the cache to start with.
    Engine(model::Model& model, const EngineOptions& options, store::Pages ready = {});
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    ~Engine();

    // Starts all of the requests or none. Throws std::invalid_argument (PromptTooLong among them) or Unavailable.
    Ticket submit(std::vector<Request> requests);
    // Has the prompt computed when there is nothing else to do.
    void anticipate(Forecast forecast);
    // Fails whatever is running or comes later, and keeps its progress. The disk tier is flushed on destruction.
    void shut_down();
    const EngineOptions& options() const { return options_; }
    // Both do nothing without a disk tier.
    void leave_trace(store::Trace trace);
    std::shared_future<std::vector<store::Trace>> earlier_traces();

    // The rest wait for the current batch.
    Load load();
    std::vector<SlotStatus> slots();
    // The scope's latest few in each tier. This also waits for the disk.
    std::vector<cache::Branch> branches(const Scope& scope);
    // As ConversationFiles's.
    SavedFile save_file(const std::filesystem::path& path, const Keys& keys);
    cache::StateFile load_file(const std::filesystem::path& path);
    SavedFile save_slot(const Scope& scope, int slot, const std::filesystem::path& path);
    cache::StateFile restore_slot(const Scope& scope, int slot, const std::filesystem::path& path,
                                  const std::function<Prompt(const Keys&)>& prompt_of);
    size_t erase_slot(const Scope& scope, int slot);

private:
    void validate(const Request& request) const;
    template <class Task>
    auto call(Task task);
    void post(std::function<void()> task);
    void run();
    void step();
    void note_start(Job& job);

    model::Model& model_;
    EngineOptions options_;
    Caches caches_;
    Slots slots_;
    IdleWork idle_;
    ConversationFiles files_;
    Scheduler scheduler_;
    size_t batches_ = 0;
    size_t busy_slots_ = 0;

    std::mutex mutex_;  // guards the rest
    std::condition_variable wake_;
    std::deque<std::function<void()>> inbox_;
    std::vector<std::unique_ptr<Job>> arrivals_;
    size_t scheduled_ = 0;
    bool stopping_ = false;
    std::thread thread_;
};

}  // namespace reprise::engine
