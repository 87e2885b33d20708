// Computes, while there are no requests, the prompts that clients are expected to send next, and then readies
// memory for them. Not thread-safe.
#pragma once

#include <functional>
#include <list>
#include <optional>

#include "engine/recorder.h"

namespace reprise::engine {

struct Forecast {
    Scope scope;
    Keys after;    // the prompt that was just answered
    int slot = 0;  // that answered it
    // Runs on the engine's thread, and only if there is time. All but the last key of the result are computed.
    std::function<Prompt()> render;
};

class IdleWork {
public:
    IdleWork(model::Model& model, Caches& caches, Slots& slots) : model_(model), caches_(caches), slots_(slots) {}

    void add(Forecast forecast);
    bool has_work() const;
    // Runs one small batch. Only call it while no job holds a slot.
    void step();
    // Saves any progress and gives the slot back.
    void yield();

    // Drops the forecasts that a request has overtaken. Returns how many of its first `reused` keys they computed.
    size_t note_request(const Prompt& prompt, size_t reused);

private:
    struct Entry {
        Forecast forecast;
        size_t history = 0;  // a request that shares this much is from the same conversation
        std::optional<Prompt> prompt;
        size_t computed_from = 0;
        size_t computed = 0;
        bool finished = false;
    };

    void start(Entry& entry);

    model::Model& model_;
    Caches& caches_;
    Slots& slots_;
    std::list<Entry> entries_;  // newest first
    Entry* current_ = nullptr;
    Slot* slot_ = nullptr;
    std::optional<Recorder> recorder_;
};

}  // namespace reprise::engine
