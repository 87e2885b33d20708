// Recent requests, kept apart by owner and within a fixed amount of memory. Thread-safe.
//
// An owner is an API key together with a cache_salt. Nothing of one owner's is compared with another's, or shown to it.
#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "explain/advice.h"

namespace reprise::explain {

// One request, as far as it has got.
struct Record {
    enum class State : uint8_t { waiting, prefilling, answering, done, stopped };

    uint64_t id = 0;  // counted for each owner
    std::chrono::system_clock::time_point time;
    std::string route;
    State state = State::waiting;
    size_t prompt = 0;
    size_t from_memory = 0;
    size_t from_disk = 0;
    size_t computed = 0;
    size_t generated = 0;
    double seconds_waiting = 0;
    double seconds_computing = 0;  // the prompt
    std::shared_ptr<const Diagnosis> diagnosis;

    bool has_ended() const { return state >= State::done; }
    // It may have been stopped before it computed them all.
    size_t lost() const { return diagnosis ? std::min(diagnosis->lost, computed) : 0; }
    double seconds_lost() const {
        return computed > 0 ? seconds_computing * static_cast<double>(lost()) / static_cast<double>(computed) : 0;
    }
};

// Of the requests that have ended.
struct Totals {
    size_t requests = 0;
    size_t misses = 0;
    size_t reused = 0;
    size_t computed = 0;
    size_t lost = 0;
    double seconds_lost = 0;
    // Of the prompts that were long enough to show the speed of a prefill.
    size_t timed = 0;
    double seconds_timed = 0;

    void add(const Record& record);
    // What the reused keys would have taken at that speed.
    double seconds_saved() const {
        return timed > 0 ? seconds_timed * static_cast<double>(reused) / static_cast<double>(timed) : 0;
    }
};

struct Overview {
    std::vector<Record> records;  // the newest first
    std::vector<Advice> advice;
    Totals totals;
};

class Journal {
public:
    static constexpr size_t kMostOwners = 512;
    static constexpr size_t kMostRecords = 100;  // for each, besides those that are running
    static constexpr size_t kMostPrompts = 256;

    explicit Journal(size_t budget = size_t{64} << 20) : budget_(budget) {}

    // Adds a record, giving it an id, or replaces the one with its id. Returns the advice that its end makes due.
    std::optional<Advice> write(const Scope& owner, Record& record);
    // Takes the place of the prompts that it goes on from.
    void remember(const Scope& owner, std::shared_ptr<const Sent> sent);
    // Returns the sum before.
    size_t add_demand(size_t bytes);

    std::vector<std::shared_ptr<const Sent>> prompts(const Scope& owner) const;  // the newest first
    Overview overview(const Scope& owner) const;
    size_t bytes() const;

private:
    // Both lists have the newest first.
    struct Book {
        std::deque<Record> records;
        std::deque<std::pair<std::shared_ptr<const Sent>, size_t>> prompts;  // and their bytes
        Adviser adviser;
        Totals totals;
        uint64_t last_id = 0;
        uint64_t last_used = 0;
        size_t bytes = 0;

        bool drop_oldest_record();
        void count_bytes();
    };

    Book& open(const Scope& owner);
    void trim();
    size_t sum_of_bytes() const;

    const size_t budget_;
    mutable std::mutex mutex_;  // guards the rest
    std::map<Scope, Book> books_;
    uint64_t clock_ = 0;
    size_t demand_ = 0;
};

}  // namespace reprise::explain
