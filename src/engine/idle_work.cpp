#include "engine/idle_work.h"

#include <log.h>

#include <algorithm>
#include <utility>

namespace reprise::engine {

void IdleWork::add(Forecast forecast) {
    constexpr size_t kMostForecasts = 8;
    yield();
    const size_t history = forecast.after.size() - std::min(forecast.after.size() / 2, cache::kAnswerHeader);
    entries_.push_front({std::move(forecast), history});
    if (entries_.size() > kMostForecasts) entries_.pop_back();
}

bool IdleWork::has_work() const { return !std::ranges::all_of(entries_, &Entry::finished) || caches_.wants_spare(); }

void IdleWork::step() {
    constexpr size_t kBatch = 32;  // all that a request may have to wait for
    if (std::ranges::all_of(entries_, &Entry::finished)) return caches_.add_spare();
    if (current_ == nullptr) current_ = &*std::ranges::find(entries_, false, &Entry::finished);
    Entry& entry = *current_;
    try {
        if (!recorder_) return start(entry);
        const size_t before = recorder_->done();
        const size_t left = entry.prompt->keys.size() - 1 - before;
        entry.finished = left < model_.chunk() || !recorder_->is_recording();
        if (!entry.finished) recorder_->prefill(std::min({left, kBatch, model_.batch_size()}));
        entry.computed += recorder_->done() - before;
    } catch (const std::exception& error) {
        LOG_DBG("idle: %s\n", error.what());
        entry.finished = true;
        recorder_.reset();
        if (slot_ != nullptr) slots_.clear(*slot_);
    }
    if (!entry.finished) return;
    yield();
    LOG_INF("idle: %zu tokens computed ahead of the next request\n", entry.computed);
}

void IdleWork::start(Entry& entry) {
    const Forecast& forecast = entry.forecast;
    if (!entry.prompt) {
        const Keys& keys = entry.prompt.emplace(forecast.render()).keys;
        if (keys.empty() || keys.size() >= model_.capacity())
            throw std::length_error("the next prompt cannot fit the context");
        entry.history = std::min(entry.history, shared_length(forecast.after, keys));
        std::vector<Keys>& conversation = slots_.all().at(forecast.slot).conversation;
        if (conversation.size() == 1 && shared_length(conversation.front(), forecast.after) == forecast.after.size()) {
            conversation.push_back(keys);
        }
    }
    slot_ = slots_.take(forecast.scope, entry.prompt->keys, forecast.slot);
    slots_.make_room(entry.prompt->keys.size());
    const size_t resumed =
        recorder_.emplace(model_, caches_, *slot_, *entry.prompt, Recorder::Purpose::anticipate).resume().keys;
    if (entry.computed == 0) entry.computed_from = resumed;
}

void IdleWork::yield() {
    if (recorder_) recorder_->close();
    recorder_.reset();
    if (slot_ != nullptr) slots_.give_back(*std::exchange(slot_, nullptr));
    current_ = nullptr;
}

size_t IdleWork::note_request(const Prompt& prompt, size_t reused) {
    size_t used = 0;
    std::erase_if(entries_, [&](const Entry& entry) {
        const size_t shared = shared_length(entry.prompt ? entry.prompt->keys : entry.forecast.after, prompt.keys);
        if (entry.forecast.scope != prompt.scope || shared < entry.history) return false;
        const size_t end = std::min({shared, reused, entry.computed_from + entry.computed});
        used = std::max(used, end - std::min(end, entry.computed_from));
        return true;
    });
    return used;
}

}  // namespace reprise::engine
