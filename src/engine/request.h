// The one request type and the one event type that every front end translates to and from.
#pragma once

#include <common.h>

#include <cstdint>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "cache/holding.h"
#include "engine/prompt.h"

namespace reprise::engine {

struct Request {
    Prompt prompt;
    common_params_sampling sampling;
    std::vector<std::string> stops;
    size_t max_tokens = std::numeric_limits<size_t>::max();
    bool use_cache = true;  // otherwise everything is computed afresh, though it is still recorded
    bool show_special = false;
    bool probabilities_after_sampling = false;  // sampling.n_probs says how many
    std::optional<int> slot;
    size_t longest_draft = 0;
    // For checking the engine itself.
    bool keep_logits = false;
    size_t largest_batch = std::numeric_limits<size_t>::max();
};

struct Stats {
    size_t prompt = 0;
    size_t reused = 0;
    size_t reused_from_disk = 0;
    size_t reused_from_idle = 0;  // computed ahead, while there were no requests
    size_t computed = 0;          // of the prompt, and whatever had to be redone after waiting for room
    size_t generated = 0;
    size_t drafted = 0;
    size_t accepted = 0;  // of those
    // By ggml_time_us().
    int64_t submitted = 0;
    int64_t started = 0;
    int64_t first_token = 0;
    int64_t last_token = 0;
    int slot = -1;
    cache::Holding holding;
};

// One line for a log.
std::string summary(const Stats& stats);

struct Candidate {
    llama_token token = LLAMA_TOKEN_NULL;
    std::string piece;
    float probability = 0;
};

// The prompt has been computed up to `done`.
struct Progress {
    size_t done = 0;
};

struct Token {
    Candidate chosen;
    std::vector<Candidate> likeliest;
    // How much of all the pieces so far may be shown: it ends on a whole character, and before anything that is or
    // could become a stop string.
    size_t settled_bytes = 0;
    std::vector<float> logits;  // if they were asked for
};

enum class StopReason : uint8_t { end_of_turn, stop_string, max_tokens, context_full };

struct Finished {
    StopReason reason = StopReason::max_tokens;
    std::string stop_string;
};

struct Failed {
    enum class Fault : uint8_t {
        server,
        request,
        timing,  // the same request may succeed later
    };

    std::string message;
    Fault fault = Fault::server;
};

// A request's events are any Progress, then any Tokens, then one Finished or Failed.
struct Event {
    size_t choice = 0;  // which of the requests that were submitted together
    Stats stats;
    std::variant<Progress, Token, Finished, Failed> what;
};

struct PromptTooLong : std::invalid_argument {
    PromptTooLong(size_t prompt_tokens, size_t context_size)
        : std::invalid_argument("request (" + std::to_string(prompt_tokens) +
                                " tokens) exceeds the available context size (" + std::to_string(context_size) +
                                " tokens), try increasing it"),
          tokens(prompt_tokens),
          capacity(context_size) {}

    size_t tokens;
    size_t capacity;
};

// The engine cannot take the request now; it may later.
struct Unavailable : std::runtime_error {
    using std::runtime_error::runtime_error;
};

}  // namespace reprise::engine
