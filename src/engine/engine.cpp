#include "engine/engine.h"

#include <algorithm>
#include <future>
#include <utility>

#include "store/recent_prompts.h"

namespace reprise::engine {
namespace {

constexpr const char* kStopping = "the server is shutting down";

}  // namespace

// Runs `task` on the engine's thread, between batches, and returns what it returns or throws.
template <class Task>
auto Engine::call(Task task) {
    const auto packaged = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    auto result = packaged->get_future();
    post([packaged] { (*packaged)(); });
    return result.get();
}

Engine::Engine(model::Model& model, const EngineOptions& options, store::Pages ready)
    : model_(model),
      options_(options),
      caches_(model, options.caches, std::move(ready)),
      slots_(model.memory(), model.sequences(), model.capacity()),
      idle_(model, caches_, slots_),
      files_(model, caches_, slots_, idle_, options.identity),
      scheduler_(model, caches_, slots_, [this](Job& job) { note_start(job); }),
      thread_([this] { run(); }) {}

Engine::~Engine() {
    shut_down();
    thread_.join();
}

Ticket Engine::submit(std::vector<Request> requests) {
    const auto channel = std::make_shared<Channel>();
    std::vector<std::unique_ptr<Job>> jobs;
    for (Request& request : requests) {
        validate(request);
        jobs.push_back(std::make_unique<Job>(model_, std::move(request), channel, jobs.size()));
        jobs.back()->stats.submitted = ggml_time_us();
    }
    const std::scoped_lock lock(mutex_);
    if (stopping_) throw Unavailable(kStopping);
    if (scheduled_ + arrivals_.size() + jobs.size() > options_.most_jobs) {
        throw Unavailable("the queue is full, at " + std::to_string(options_.most_jobs) + " requests; try again later");
    }
    std::ranges::move(jobs, std::back_inserter(arrivals_));
    wake_.notify_one();
    return Ticket(channel);
}

void Engine::anticipate(Forecast forecast) {
    const std::scoped_lock lock(mutex_);
    inbox_.emplace_back([this, forecast = std::move(forecast)]() mutable { idle_.add(std::move(forecast)); });
    wake_.notify_one();
}

void Engine::shut_down() {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    wake_.notify_one();
}

void Engine::leave_trace(store::Trace trace) {
    if (cache::DiskTier* disk = caches_.disk()) disk->leave_trace(std::move(trace));
}

std::shared_future<std::vector<store::Trace>> Engine::earlier_traces() {
    return caches_.disk() != nullptr ? caches_.disk()->traces() : std::shared_future<std::vector<store::Trace>>();
}

Load Engine::load() {
    return call([&] {
        return Load{scheduler_.running(),
                    scheduler_.jobs() - scheduler_.running(),
                    batches_,
                    busy_slots_,
                    caches_.memory().usage(),
                    caches_.disk_usage()};
    });
}

std::vector<cache::Branch> Engine::branches(const Scope& scope) {
    constexpr size_t kMostInATier = 12;
    cache::DiskTier* disk = caches_.disk();
    std::vector<Keys> prompts =
        call([&] { return caches_.memory().tree().recent_prompts(scope, kMostInATier, cache::kShortestBranch); });
    if (disk != nullptr) {
        disk->inspect(scope, [&](store::DiskStore& store, const store::Digest& root) {
            std::ranges::move(store::recent_prompts(store, root, kMostInATier, cache::kShortestBranch),
                              std::back_inserter(prompts));
        });
    }
    std::vector<cache::Branch> branches = cache::branches_of(std::move(prompts));
    call([&] { cache::mark_memory(branches, caches_.memory(), scope); });
    if (disk != nullptr) {
        disk->inspect(scope, [&](store::DiskStore& store, const store::Digest& root) {
            cache::mark_disk(branches, store, root);
        });
    }
    return branches;
}

std::vector<SlotStatus> Engine::slots() {
    return call([&] {
        idle_.yield();
        std::vector<SlotStatus> all;
        for (const Slot& slot : slots_.all()) {
            all.push_back(
                {slot.busy,
                 slot.busy || slot.conversation.empty() ? slot.resident.size() : slot.conversation.front().size(),
                 slot.scope});
        }
        return all;
    });
}

SavedFile Engine::save_file(const std::filesystem::path& path, const Keys& keys) {
    return call([&] {
        scheduler_.save_progress();
        return files_.save_file(path, keys);
    });
}

cache::StateFile Engine::load_file(const std::filesystem::path& path) {
    return call([&] { return files_.load_file(path); });
}

SavedFile Engine::save_slot(const Scope& scope, int slot, const std::filesystem::path& path) {
    return call([&] { return files_.save_slot(scope, slot, path); });
}

cache::StateFile Engine::restore_slot(const Scope& scope, int slot, const std::filesystem::path& path,
                                      const std::function<Prompt(const Keys&)>& prompt_of) {
    return call([&] { return files_.restore_slot(scope, slot, path, prompt_of); });
}

size_t Engine::erase_slot(const Scope& scope, int slot) {
    return call([&] { return files_.erase_slot(scope, slot); });
}

void Engine::validate(const Request& request) const {
    const Keys& keys = request.prompt.keys;
    if (keys.empty()) throw std::invalid_argument("the prompt is empty");
    if (keys.size() >= model_.capacity()) throw PromptTooLong(keys.size(), model_.capacity());
    if (!is_computable(model_, request.prompt))
        throw std::invalid_argument("the prompt contains a token that is not in the model's vocabulary");
    if (request.slot && (*request.slot < 0 || *request.slot >= model_.sequences())) {
        throw std::invalid_argument("there is no slot " + std::to_string(*request.slot));
    }
}

void Engine::post(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    if (stopping_) throw Unavailable(kStopping);
    inbox_.push_back(std::move(task));
    wake_.notify_one();
}

void Engine::run() {
    // An agent's next request often follows at once, and should not have to wait even for one idle batch.
    constexpr std::chrono::milliseconds kBeforeIdleWork(100);
    auto idle_from = std::chrono::steady_clock::now();
    while (true) {
        std::unique_lock lock(mutex_);
        scheduled_ = scheduler_.jobs();
        const auto has_news = [&] { return stopping_ || scheduled_ > 0 || !inbox_.empty() || !arrivals_.empty(); };
        idle_.has_work() ? void(wake_.wait_until(lock, idle_from, has_news)) : wake_.wait(lock, has_news);
        const auto tasks = std::exchange(inbox_, {});
        for (auto& job : std::exchange(arrivals_, {})) scheduler_.add(std::move(job));
        scheduled_ = scheduler_.jobs();
        const bool stopping = stopping_;
        lock.unlock();

        for (const auto& task : tasks) task();
        if (stopping || scheduler_.jobs() > 0) idle_.yield();
        if (stopping) return scheduler_.abandon_all(kStopping);
        if (scheduler_.jobs() > 0) {
            step();
            idle_from = std::chrono::steady_clock::now() + kBeforeIdleWork;
        } else if (idle_.has_work() && std::chrono::steady_clock::now() >= idle_from) {
            idle_.step();
        }
    }
}

void Engine::step() {
    const size_t before = caches_.batches();
    const size_t running = scheduler_.running();
    scheduler_.step();
    batches_ += caches_.batches() - before;
    busy_slots_ += (caches_.batches() - before) * std::max<size_t>({1, running, scheduler_.running()});
}

void Engine::note_start(Job& job) {
    job.stats.reused_from_idle = idle_.note_request(job.prompt, job.stats.reused);
    job.stats.holding = caches_.holding(job.prompt, job.stats.reused, job.use_cache);
}

}  // namespace reprise::engine
