// Keeps a PrefixCache's conversations on disk: written behind the requests by a thread of its own, and read back when
// the disk has more of a prompt than memory has.
//
// Call it from the thread that owns the cache, and destroy it first. No method throws for what the disk does; a full,
// read-only or damaged one costs caching and a warning.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <list>
#include <mutex>
#include <thread>

#include "cache/prefix_cache.h"
#include "store/disk_store.h"

namespace reprise::cache {

struct DiskOptions {
    std::filesystem::path folder;
    size_t budget = 0;
    store::Digest identity = {};
    std::string model;  // a label for `reprise cache list`
    // A snapshot waits this long, in case its conversation goes on and makes it needless.
    std::chrono::milliseconds quiet{1200};
};

class DiskTier {
public:
    // While a conversation keeps going, its snapshot on disk may fall this many keys behind.
    static constexpr size_t kMostLag = 2048;

    DiskTier(DiskOptions options, PrefixCache& cache, const store::Warn& warn);
    DiskTier(const DiskTier&) = delete;
    DiskTier& operator=(const DiskTier&) = delete;
    // Writes all that is waiting.
    ~DiskTier();

    // Brings into memory whatever lets `keys` resume further on.
    void load(const Scope& scope, KeySpan keys);
    // Says that a request has begun on `keys`, and will be saved in its turn.
    void note_request(const Scope& scope, KeySpan keys);
    // Queues the rows that memory holds along `keys`, and the few snapshots that a restart would miss.
    void save(const Scope& scope, KeySpan keys);
    // Removes as much of the end of a prompt as nothing else shares, and waits for that.
    void erase(const Scope& scope, KeySpan keys);
    // How much of the request that was last noted the disk had. Zeros if memory had it all.
    const Match& found() const { return found_; }

    // The rest are for any thread.
    TierUsage usage() const;
    // Runs `look` on the writing thread, and waits for it.
    void inspect(const Scope& scope, const std::function<void(store::DiskStore&, const store::Digest& root)>& look);
    void leave_trace(store::Trace trace);
    // Those that earlier runs left.
    const std::shared_future<std::vector<store::Trace>>& traces() const { return traces_; }

private:
    struct Prompt {
        store::Digest root;
        std::shared_ptr<const Keys> keys;
    };
    struct WeakRows {
        size_t first;
        size_t count;
        store::WeakBlob bytes;
    };
    struct WaitingSnapshot {
        Prompt prompt;
        size_t position;
        size_t turn;  // a request that shares this much goes on with the same conversation
        Role role;
        store::WeakBlob state;
        size_t least_gain;  // over the last snapshot on disk, to be worth writing
        std::chrono::steady_clock::time_point due;
    };

    store::Digest root_of(const Scope& scope) const;
    bool try_load(const Scope& scope, KeySpan keys);
    void post(std::function<void()> task);
    void post_and_wait(std::function<void()> task);
    void attempt(const std::function<void()>& task);

    // On the writing thread.
    void write_until_stopped();
    void update_usage();
    store::DiskStore::Chain renew(const Prompt& prompt, size_t length, store::DiskStore::Time now);
    void store_rows(const Prompt& prompt, const std::vector<WeakRows>& rows);
    void store_snapshot(const WaitingSnapshot& snapshot);

    DiskOptions options_;
    PrefixCache& cache_;
    store::Warn warn_;
    store::DiskStore reader_;
    store::DiskStore writer_;
    std::atomic<size_t> waiting_keys_ = 0;  // in the prompts whose rows are queued
    std::atomic<size_t> cut_short_ = 0;     // prompts that were too long for the budget
    Match found_;
    std::shared_future<std::vector<store::Trace>> traces_;

    mutable std::mutex mutex_;  // guards the rest
    std::condition_variable wake_;
    std::deque<std::function<void()>> tasks_;
    std::list<WaitingSnapshot> snapshots_;  // by due time
    std::chrono::steady_clock::time_point silent_until_;
    TierUsage usage_;
    bool stopping_ = false;
    std::thread thread_;
};

}  // namespace reprise::cache
