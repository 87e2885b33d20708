// A request inside the engine.
#pragma once

#include <memory>
#include <optional>

#include "engine/answer.h"
#include "engine/channel.h"
#include "engine/drafter.h"
#include "engine/recorder.h"

namespace reprise::engine {

// Never moved, as its recorder refers to its prompt.
struct Job {
    Job(const model::Model& model, Request submitted, std::shared_ptr<Channel> client, size_t index)
        : answer(model, submitted),
          prompt(std::move(submitted.prompt)),
          use_cache(submitted.use_cache),
          wanted_slot(submitted.slot),
          largest_batch(submitted.largest_batch),
          longest_draft(submitted.longest_draft),
          channel(std::move(client)),
          choice(index),
          stats{.prompt = prompt.keys.size()} {}

    size_t remaining() const { return prompt.keys.size() - recorder->done(); }
    bool is_generating() const { return stats.generated > 0 && remaining() == 1; }
    void send(decltype(Event::what) what) const { channel->send({choice, stats, std::move(what)}); }

    Answer answer;
    Prompt prompt;  // followed by the answer so far
    bool use_cache;
    std::optional<int> wanted_slot;
    size_t largest_batch;
    size_t longest_draft;
    std::shared_ptr<Channel> channel;
    size_t choice;
    Stats stats;
    Drafter drafter;
    size_t carried = 0;  // keys that were taken back with a wrong draft, and join the next batch

    // While it is running.
    Slot* slot = nullptr;
    std::optional<Recorder> recorder;
};

}  // namespace reprise::engine
