#include "model/model.h"

#include <llama-context.h>
#include <llama-model.h>
#include <log.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "kernels/parallel.h"

namespace reprise::model {
namespace {

// These compute attention, or their recurrence, from operators whose sums follow the batch. DeepSeek V4.1 gathers its
// chosen keys for a small batch, and masks the others for a large one.
bool drifts_with_batching(const llama_model& model, const llama_context& context) {
    constexpr std::array kDrifting = {LLM_ARCH_COGVLM, LLM_ARCH_DEEPSEEK41, LLM_ARCH_MINIMAX_01, LLM_ARCH_MINIMAX_M3};
    return !context.get_cparams().flash_attn || std::ranges::count(kDrifting, model.arch) > 0;
}

common_init_result_ptr load(common_params& params, bool exact) {
    // Sequences are only working space, and any one of them may need all of it.
    params.kv_unified = true;
    params.n_parallel = std::max(params.n_parallel, 1);
    params.n_batch = std::max(params.n_batch, params.n_parallel);
    params.n_ubatch = std::max(params.n_ubatch, params.n_parallel);
    // A window that never wraps keeps each key in the cell that a cold run would put it in.
    params.swa_full |= exact && has_device();
    params.n_outputs_max = std::max(params.n_parallel, has_device() ? 1 : static_cast<int>(kLongestDraft) + 1);

    // For MTP, llama.cpp would keep this many more recurrent states for every sequence. Taps need them only once.
    const int32_t longest_draft = std::exchange(params.speculative.draft.n_max, 0);
    common_init_result_ptr loaded = load_with_our_kernels(params);
    params.speculative.draft.n_max = longest_draft;
    if (llama_get_memory(loaded->context()) == nullptr || llama_model_is_diffusion(loaded->model()) ||
        llama_model_has_encoder(loaded->model())) {
        throw std::runtime_error(params.model.path +
                                 " is not a causal language model; for embeddings, add --embeddings");
    }
    return loaded;
}

}  // namespace

Model::Model(common_params& params, ModelOptions options)
    : loaded_(load(params, options.exact)),
      drafting_(params.speculative),
      positions_(llama_n_seq_max(loaded_->context())),
      batch_(loaded_->context()),
      adapters_(params.lora_adapters),
      capacity_(llama_n_ctx_seq(loaded_->context())) {
    const bool needs_chunks = uses_devices() ? options.exact : drifts_with_batching(description(), *loaded_->context());
    if (needs_chunks) chunk_ = batch_size();
    const Windows usual = uses_devices() ? Windows::as_snapshots : Windows::as_rows;
    memory_ = Memory::adapt(*loaded_->context(), positions_, needs_chunks ? Windows::whole : usual);
    if (std::erase_if(drafting_.types, runs_a_model) > 0 && can_draft()) {
        draft_model_ =
            std::make_unique<DraftModel>(params, *loaded_->context(), std::min(options.guesses, kLongestDraft));
        memory_ = draft_model_->join(std::move(memory_), positions_);
    } else if (drafting_.types.size() < params.speculative.types.size()) {
        LOG_WRN("the drafter is not used: on a device, or with this model, drafts could change an answer\n");
    }
    // A table of learned positions has no rows past the trained length.
    for (const llama_model* model : {&description(), draft_model_ ? &draft_model_->description() : &description()}) {
        if (model->pos_embd != nullptr) capacity_ = std::min<size_t>(capacity_, llama_model_n_ctx_train(model));
    }
    if (!memory_->is_recognised()) {
        LOG_WRN("this model's memory layout is not recognised: caching whole states, one sequence at a time\n");
    }
    // plamo2 gives wrong logits beside another sequence.
    const bool can_share = memory_->is_recognised() && !needs_chunks && description().arch != LLM_ARCH_PLAMO2;
    sequences_ = can_share ? static_cast<int>(llama_n_seq_max(loaded_->context())) : 1;
    has_taps_ = probe_taps();
}

std::string Model::guarantee() const {
    if (!is_exact())
        return "restored state is exact, but a device rounds differently with the shape of a batch; --exact prevents "
               "that";
    const std::string exact = "answers are the same, bit for bit, with or without the cache";
    return chunk() == 1 ? exact : exact + ", by working in fixed chunks of " + std::to_string(chunk()) + " tokens";
}

bool Model::uses_devices() const { return !description().devices.empty(); }

size_t Model::weights_in_host_memory() const {
    size_t bytes = 0;
    for (const auto& [name, tensor] : description().tensors_by_name) {
        if (tensor->buffer != nullptr && ggml_backend_buffer_is_host(tensor->buffer)) bytes += ggml_nbytes(tensor);
    }
    return bytes;
}

bool Model::can_share_positions() const {
    const auto can = [](const llama_model& model) {
        return model.hparams.n_pos_per_embd() > 1 && model.hparams.swa_type == LLAMA_SWA_TYPE_NONE;
    };
    return can(description()) && (!draft_model_ || can(draft_model_->description()));
}

void Model::place_images(Sequence sequence, const Images& images) {
    std::vector<ImagePlace> places;
    places.reserve(images.size());
    for (const auto& image : images) places.push_back(image->place);
    positions_[sequence] = Positions(std::move(places));
}

void Model::use_adapters(const AdapterScales& scales) {
    if (scales == scales_) return;
    wait();
    std::vector<common_adapter_lora_info> scaled = adapters_;
    for (size_t i = 0; i < scales.size(); ++i) scaled.at(i).scale = scales[i];
    common_set_adapter_lora(loaded_->context(), scaled);
    scales_ = scales;
}

void Model::prefill(Sequence sequence, size_t first, KeySpan keys, bool logits, std::span<const kernels::Tap> taps) {
    batch_.clear();
    for (size_t i = 0; i < keys.size(); ++i) add({sequence, first + i, keys[i]}, logits && i + 1 == keys.size());
    first_output_ = batch_.size() - 1;
    run_batch(sequence, first, taps);
}

void Model::prefill(Sequence sequence, size_t first, const Image& image, std::span<const float> embeddings, bool logits,
                    std::span<const kernels::Tap> taps) {
    batch_.clear();
    const size_t width = input_width();
    const size_t count = embeddings.size() / width;
    for (size_t i = 0; i < count; ++i) {
        batch_.add_embd({&embeddings[i * width], 1, width}, positions_[sequence].axes_of(first + i).data(), sequence,
                        logits && i + 1 == count);
    }
    first_output_ = batch_.size() - 1;
    const auto end_image = [](llama_context* context) { llama_set_causal_attn(context, true); };
    const std::unique_ptr<llama_context, decltype(end_image)> context(loaded_->context());
    llama_set_causal_attn(context.get(), !image.is_two_way);
    run_batch(sequence, first, taps);
}

void Model::decode(std::span<const Step> steps) {
    batch_.clear();
    for (const Step& step : steps) add(step, true);
    first_output_ = 0;
    run_batch();
    wait();
}

Keys Model::guess(Sequence sequence, size_t length, Key next) {
    return draft_model_->guess(sequence, length, positions_[sequence].position_of(length), next);
}

// A model's guess is often wrong part of the way along, but a repeat is mostly right to its end, and each tap costs a
// copy of the state.
void Model::try_draft(Sequence sequence, size_t first, KeySpan keys) {
    constexpr size_t kMostTaps = 4;
    const size_t bytes = memory_->snapshot_bytes(sequence);
    tapped_ = has_taps_ ? std::min(keys.size() - 1, draft_model_ ? kMostTaps : 1) : 0;
    draft_states_.resize(std::max(draft_states_.size(), bytes * std::max<size_t>(tapped_, 1)));
    std::vector<kernels::Tap> taps(tapped_);
    for (size_t i = 0; i < tapped_; ++i) taps[i] = {static_cast<int32_t>(i + 1), &draft_states_[i * bytes]};
    if (taps.empty()) memory_->copy_snapshot(sequence, draft_states_);

    batch_.clear();
    for (size_t i = 0; i < keys.size(); ++i) add({sequence, first + i, keys[i]}, true);
    first_output_ = 0;
    run_batch(sequence, first, taps);
}

// A batch overwrites only the rows that a window had left behind before it, so none that are needed have gone.
size_t Model::keep_of_draft(Sequence sequence, size_t first, size_t right) {
    const size_t kept = memory_->needs_snapshots() ? std::min(right, tapped_) : right;
    const size_t bytes = memory_->snapshot_bytes(sequence);
    const auto state = std::span(draft_states_).subspan((std::max<size_t>(kept, 1) - 1) * bytes, bytes);
    memory_->restore(sequence, {first + kept, {}, state}, first + kept);
    if (draft_model_ && kept > 0) draft_model_->go_on_from(sequence, kept - 1);
    return kept;
}

void Model::wait() { llama_synchronize(loaded_->context()); }

void Model::in_parallel(const std::function<void(int index, int count)>& work) {
    ggml_backend_sched* scheduler = context().get_sched();
    // The CPU always comes last.
    kernels::in_parallel(*ggml_backend_sched_get_backend(scheduler, ggml_backend_sched_get_n_backends(scheduler) - 1),
                         work);
}

std::span<const float> Model::logits(int output) {
    return {llama_get_logits_ith(loaded_->context(), first_output_ + output),
            static_cast<size_t>(llama_vocab_n_tokens(&vocabulary()))};
}

llama_token Model::sample(common_sampler& sampler, int output) {
    return common_sampler_sample(&sampler, loaded_->context(), first_output_ + output);
}

void Model::add(const Step& step, bool logits) {
    batch_.add(static_cast<llama_token>(step.key), positions_[step.sequence].position_of(step.index), step.sequence,
               logits);
}

void Model::run_batch(Sequence sequence, size_t first, std::span<const kernels::Tap> taps) {
    memory_->set_taps(sequence, first, taps);
    const int32_t status = llama_process(loaded_->context(), LLAMA_PROCESS_TYPE_DECODE, batch_.get());
    // The next prompt batch is prepared while a device computes this one.
    if (!uses_devices()) wait();
    const bool is_followed = status == 0 && (!draft_model_ || draft_model_->follow(batch_, taps));
    memory_->set_taps(0, 0, {});
    if (status != 0)
        throw std::runtime_error("the model failed to compute a batch, with status " + std::to_string(status));
    if (!is_followed) throw std::runtime_error("the draft model failed to compute a batch");
}

// Taps are trusted only once one has given the very bytes that stopping there gives. With a device in use, a larger
// batch than the probe's could be offloaded, and pass them by.
bool Model::probe_taps() {
    constexpr std::array<Key, 4> kKeys = {1, 2, 3, 4};
    if (!memory_->is_recognised() || !memory_->needs_snapshots() || uses_devices() || batch_size() < kKeys.size())
        return false;
    std::vector<std::byte> stopped(memory_->snapshot_bytes(0));
    prefill(0, 0, KeySpan(kKeys).first(3), false);
    memory_->copy_snapshot(0, stopped);
    memory_->clear(0);

    std::vector<std::byte> tapped(stopped.size(), std::byte{0xff});
    const kernels::Tap tap = {3, tapped.data()};
    prefill(0, 0, kKeys, false, {&tap, 1});
    memory_->clear(0);
    return tapped == stopped;
}

}  // namespace reprise::model
