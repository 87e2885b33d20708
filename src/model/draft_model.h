// A second context that guesses what the model will say: a small model (-md) or the model's own MTP head, driven by
// llama-common. It is shown every batch, so it always stands where the model does. Not thread-safe.
#pragma once

#include <speculative.h>

#include <memory>
#include <span>
#include <vector>

#include "model/memory.h"
#include "store/key.h"

namespace reprise::model {

// Whether this kind of drafter needs a DraftModel.
bool runs_a_model(common_speculative_type type);

class DraftModel {
public:
    // `target`, which must outlive this, is moved to the same threads. Throws std::runtime_error.
    DraftModel(const common_params& params, llama_context& target, size_t guesses);

    const llama_model& description() const { return *llama_get_model(&context_); }
    bool is_head() const { return hidden_bytes_ > 0; }
    // Gemma 4's head reads the model's own keys and values, and keeps nothing.
    bool has_memory() const;
    // Returns a memory that keeps this context's state beside the model's, and that this must outlive.
    std::unique_ptr<Memory> join(std::unique_ptr<Memory> target, const PositionTable& positions);

    // Call after each of the model's batches, with its taps still set, which this completes. False if it fails.
    bool follow(const common_batch& batch, std::span<const kernels::Tap> taps);
    // Call when the sequence has gone back to just after entry `index` of the last batch.
    void go_on_from(Sequence sequence, size_t index);

    // What may follow `next`, which comes after the `length` keys that the sequence has, at `position`.
    Keys guess(Sequence sequence, size_t length, llama_pos position, Key next);

private:
    class JointMemory;

    // An MTP head pairs each key with the model's last hidden state, which is thus part of a sequence's state.
    std::span<const std::byte> hidden_state_at(size_t index) const;
    void set_hidden_state(Sequence sequence, std::span<const std::byte> state);

    llama_context& target_;
    common_params params_;
    std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool*)> threads_;
    common_speculative_init_result_ptr loaded_;
    llama_context& context_;
    common_speculative_ptr drafter_;
    std::unique_ptr<Memory> memory_;
    size_t hidden_bytes_ = 0;
    size_t hidden_offset_ = 0;  // in a snapshot; 0 if there is none there
    std::vector<std::byte> before_guess_;
};

}  // namespace reprise::model
