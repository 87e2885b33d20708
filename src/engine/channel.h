// Carries events from the engine to one client, and the client's cancellation back. Thread-safe. Sending never blocks,
// so a slow client cannot hold the engine up.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "engine/request.h"

namespace reprise::engine {

class Channel {
public:
    void send(Event event) {
        const std::scoped_lock lock(mutex_);
        events_.push_back(std::move(event));
        ready_.notify_one();
    }

    std::optional<Event> receive(std::chrono::milliseconds timeout) {
        std::unique_lock lock(mutex_);
        if (!ready_.wait_for(lock, timeout, [&] { return !events_.empty(); })) return std::nullopt;
        Event event = std::move(events_.front());
        events_.pop_front();
        return event;
    }

    void cancel() { cancelled_ = true; }
    bool cancelled() const { return cancelled_; }

private:
    std::mutex mutex_;
    std::condition_variable ready_;
    std::deque<Event> events_;
    std::atomic<bool> cancelled_ = false;
};

// The client's end. Dropping it cancels whatever has not finished; the progress made stays in the cache.
class Ticket {
public:
    explicit Ticket(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}
    Ticket(Ticket&&) = default;
    Ticket& operator=(Ticket&&) = delete;
    ~Ticket() {
        if (channel_ != nullptr) channel_->cancel();
    }

    // Nothing if no event comes in time.
    std::optional<Event> next(std::chrono::milliseconds timeout) { return channel_->receive(timeout); }

private:
    std::shared_ptr<Channel> channel_;
};

}  // namespace reprise::engine
