// One answer in the making: samples its tokens, and decides how much of its text is settled and when it is over.
#pragma once

#include <sampling.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request.h"
#include "model/model.h"

namespace reprise::engine {

// Finds stop strings in a text that arrives in pieces.
class StopScanner {
public:
    explicit StopScanner(std::vector<std::string> stops);

    // Returns the stop string that the piece completes; of several, the one that starts first.
    std::optional<std::string> append(std::string_view piece, bool is_last);
    // See Token::settled_bytes.
    size_t settled_bytes() const { return settled_; }

private:
    std::vector<std::string> stops_;
    std::string unsettled_;
    size_t settled_ = 0;
};

class Answer {
public:
    // May run on any thread. Throws std::invalid_argument if the sampling settings or the grammar are not valid.
    Answer(const model::Model& model, const Request& request);

    // Samples from one output of the model's last batch. Not to be called once finished() has a value.
    Token next(model::Model& model, int output);
    size_t most_to_come() const { return remaining_; }
    const std::optional<Finished>& finished() const { return finished_; }

private:
    std::string piece_of(llama_token token) const;
    void add_probabilities(Token& token, std::span<const float> logits) const;
    void add_sampler_probabilities(Token& token) const;

    const llama_vocab& vocabulary_;
    common_params_sampling sampling_;
    common_sampler_ptr sampler_;
    StopScanner scanner_;
    bool keep_logits_;
    bool show_special_;
    bool probabilities_after_sampling_;
    size_t remaining_;
    StopReason limit_;  // what it is that `remaining_` counts down to
    std::optional<Finished> finished_;
};

}  // namespace reprise::engine
