// A loaded model and its one context: the only door to llama_context.
//
// Not thread-safe, except that the vocabulary, the model's description and the sizes may be read from any thread.
#pragma once

#include <common.h>
#include <sampling.h>

#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "kernels/kernels.h"
#include "model/draft_model.h"
#include "model/image.h"
#include "model/loading.h"
#include "model/memory.h"
#include "store/key.h"

namespace reprise::model {

constexpr size_t kLongestDraft = 15;

// One for each LoRA adapter that was loaded. Empty stands for the scales that they were loaded with.
using AdapterScales = std::vector<float>;

// One more key for one sequence.
struct Step {
    Sequence sequence;
    size_t index;
    Key key;
};

struct ModelOptions {
    bool exact = false;  // asks for the same logits whatever it costs; see Model::chunk()
    size_t guesses = 3;  // in a draft from a draft model or an MTP head
};

class Model {
public:
    // Loads the model, and completes `params` with its sampling defaults. Throws std::runtime_error.
    explicit Model(common_params& params, ModelOptions options = {});
    Model(const Model&) = delete;
    Model& operator=(const Model&) = delete;

    const llama_model& description() const { return *loaded_->model(); }
    const llama_vocab& vocabulary() const { return *llama_model_get_vocab(loaded_->model()); }
    const llama_context& context() const { return *loaded_->context(); }
    Memory& memory() { return *memory_; }
    // For tests that plant faults.
    const PositionTable& positions() const { return positions_; }
    std::unique_ptr<Memory> exchange_memory(std::unique_ptr<Memory> memory) {
        return std::exchange(memory_, std::move(memory));
    }

    size_t capacity() const { return capacity_; }  // in keys, for all sequences together, and so for any one
    size_t batch_size() const { return llama_n_ubatch(loaded_->context()); }
    size_t input_width() const { return llama_model_n_embd_inp(&description()); }
    int sequences() const { return sequences_; }
    // Where the kernels are not all ours, logits depend on the shape of the batches. They are still the same every time
    // if a prompt is always cut at the multiples of this, and nothing else shares its batches. Otherwise it is 1.
    size_t chunk() const { return chunk_; }
    bool is_exact() const { return !uses_devices() || chunk_ > 1; }
    // What is promised of this model, as loaded, in a sentence.
    std::string guarantee() const;
    bool uses_devices() const;
    size_t weights_in_host_memory() const;  // in bytes
    // Whether prefill() honours taps.
    bool has_taps() const { return has_taps_; }

    // Whether several keys may have one position, as those of an image do under M-RoPE.
    bool can_share_positions() const;

    // Says where the images are in the prompt that a sequence is about to be rewound, restored or cleared for.
    void place_images(Sequence sequence, const Images& images);
    // For the batches that follow. A change is slow.
    void use_adapters(const AdapterScales& scales);

    // Computes at most batch_size() keys, from index `first`. If `logits`, the last key's are output 0.
    // All three throw std::runtime_error, and the sequences must then be cleared.
    void prefill(Sequence sequence, size_t first, KeySpan keys, bool logits, std::span<const kernels::Tap> taps = {});
    // The same for some keys of one image, from their embeddings.
    void prefill(Sequence sequence, size_t first, const Image& image, std::span<const float> embeddings, bool logits,
                 std::span<const kernels::Tap> taps);
    // Step i's logits are output i.
    void decode(std::span<const Step> steps);

    // Whether logits are sure to be the same with drafts as without.
    bool can_draft() const { return !has_device() && chunk_ == 1 && memory_->is_recognised(); }
    // The settings of the drafters that need no model.
    const common_params_speculative& drafting() const { return drafting_; }
    // Null if there is none.
    const DraftModel* draft_model() const { return draft_model_.get(); }
    // The draft model's, after the sequence's `length` keys and then `next`. The context must have room for them.
    Keys guess(Sequence sequence, size_t length, Key next);
    // Computes a key and a draft after it, from index `first`. Key i's logits are output i.
    void try_draft(Sequence sequence, size_t first, KeySpan keys);
    // Call next, unless all were right. Returns how many of the first `right` the sequence still holds, which for a
    // recurrent model may not be all.
    size_t keep_of_draft(Sequence sequence, size_t first, size_t right);

    // A device may still be computing when prefill() returns. Whatever reads its results waits for it by itself.
    void wait();
    // Calls work(index, count) on each of the model's CPU threads.
    void in_parallel(const std::function<void(int index, int count)>& work);

    // Valid until the next batch.
    std::span<const float> logits(int output);
    llama_token sample(common_sampler& sampler, int output);

private:
    void add(const Step& step, bool logits);
    void run_batch(Sequence sequence = 0, size_t first = 0, std::span<const kernels::Tap> taps = {});
    bool probe_taps();

    common_init_result_ptr loaded_;
    common_params_speculative drafting_;
    PositionTable positions_;
    std::unique_ptr<DraftModel> draft_model_;
    std::unique_ptr<Memory> memory_;
    common_batch batch_;
    std::vector<common_adapter_lora_info> adapters_;
    AdapterScales scales_;
    std::vector<std::byte> draft_states_;  // snapshots to go back to, one after another
    size_t tapped_ = 0;                    // after this many of a draft's first keys; if 0, there is one from before it
    int first_output_ = 0;                 // its index in the batch
    size_t capacity_ = 0;
    int sequences_ = 1;
    size_t chunk_ = 1;
    bool has_taps_ = false;
};

}  // namespace reprise::model
