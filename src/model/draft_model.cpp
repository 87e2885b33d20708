#include "model/draft_model.h"

#include <ggml-cpu.h>
#include <llama-cpp.h>
#include <llama-ext.h>

#include <algorithm>
#include <functional>
#include <stdexcept>

namespace reprise::model {
namespace {

ggml_threadpool* new_threads(const common_params& params) {
    const bool batch_has_more = params.cpuparams_batch.n_threads > params.cpuparams.n_threads;
    ggml_threadpool_params options =
        ggml_threadpool_params_from_cpu_params(batch_has_more ? params.cpuparams_batch : params.cpuparams);
    return ggml_threadpool_new(&options);
}

// llama.cpp would abort on a head that does not fit. One that cannot be read is reported later.
void check_head(common_params& params, const llama_model& target) {
    llama_model_params options = common_model_params_to_llama(params);
    options.no_alloc = true;
    options.load_mode = LLAMA_LOAD_MODE_NONE;
    const llama_model_ptr head(llama_model_load_from_file(params.model.path.c_str(), options));
    const auto shape_of = [](const llama_model& model) {
        return std::pair(llama_model_n_embd_out(&model), llama_vocab_n_tokens(llama_model_get_vocab(&model)));
    };
    if (head != nullptr && shape_of(*head) != shape_of(target))
        throw std::runtime_error(params.model.path + " is the MTP head of another model");
}

bool uses_head(const common_params& params) {
    return std::ranges::count(params.speculative.types, COMMON_SPECULATIVE_TYPE_DRAFT_MTP) > 0;
}

// With one more sequence than the model has, for guess() to use.
common_params params_for_drafter(const common_params& params, const llama_model& target) {
    common_params result = common_base_params_to_speculative(params);
    if (uses_head(params) && params.speculative.has_dft()) check_head(result, target);
    result.n_outputs_max = ++result.n_parallel;
    return result;
}

llama_context& context_of(common_speculative_init_result& loaded, const common_params& params) {
    if (loaded.context() != nullptr) return *loaded.context();
    throw std::runtime_error(params.speculative.has_dft() ? "cannot load the draft model " + params.model.path
                                                          : params.model.path + " has no MTP head");
}

}  // namespace

bool runs_a_model(common_speculative_type type) {
    return type == COMMON_SPECULATIVE_TYPE_DRAFT_SIMPLE || type == COMMON_SPECULATIVE_TYPE_DRAFT_MTP;
}

// A row is the model's, then the drafter's. So is a snapshot, which ends with any hidden state.
class DraftModel::JointMemory final : public Memory {
public:
    JointMemory(std::unique_ptr<Memory> target, DraftModel& owner)
        : target_(std::move(target)), draft_(*owner.memory_), owner_(owner) {}

    bool is_recognised() const override { return true; }
    size_t row_bytes() const override { return target_->row_bytes() + draft_.row_bytes(); }
    bool needs_snapshots() const override { return target_->needs_snapshots() || draft_.needs_snapshots(); }
    size_t snapshot_bytes(Sequence) const override { return first_bytes() + second_bytes() + hidden_bytes(); }

    bool holds_rows(Sequence sequence, size_t first) const override {
        return target_->holds_rows(sequence, first) && draft_.holds_rows(sequence, first);
    }

    bool about_to_lose(size_t first, size_t length) const override {
        return target_->about_to_lose(first, length) || draft_.about_to_lose(first, length);
    }

    void copy_rows(Sequence sequence, size_t first, size_t count, std::span<std::byte> rows) override {
        target_->copy_rows(sequence, first, count, rows);
        draft_.copy_rows(sequence, first, count, rows);
    }

    void copy_snapshot(Sequence sequence, std::span<std::byte> snapshot) override {
        target_->copy_snapshot(sequence, snapshot.first(first_bytes()));
        draft_.copy_snapshot(sequence, snapshot.subspan(first_bytes(), second_bytes()));
        std::vector<uint8_t> hidden;
        if (hidden_bytes() > 0 && common_speculative_get_state(owner_.drafter_.get(), sequence, hidden))
            std::ranges::copy(std::as_bytes(std::span(hidden)), snapshot.last(hidden_bytes()).begin());
    }

    bool can_rewind(Sequence sequence, size_t length) const override {
        return target_->can_rewind(sequence, length) && draft_.can_rewind(sequence, length);
    }

    // A model that needs snapshots can only stay where it is. For any other, a hidden state in every row would cost
    // more than it is worth: without it, one of the head's keys is a little off.
    void rewind(Sequence sequence, size_t length) override {
        target_->rewind(sequence, length);
        draft_.rewind(sequence, length);
        if (!needs_snapshots()) owner_.set_hidden_state(sequence, {});
    }

    void restore(Sequence sequence, const SavedState& state, size_t same) override {
        if (state.snapshot.size() != snapshot_bytes(sequence))
            throw std::runtime_error("a snapshot does not fit this model and its drafter");
        target_->restore(sequence, {state.length, state.rows, state.snapshot.first(first_bytes())}, same);
        draft_.restore(sequence, {state.length, state.rows, state.snapshot.subspan(first_bytes(), second_bytes())},
                       same);
        owner_.set_hidden_state(sequence, state.snapshot.last(hidden_bytes()));
    }

    void clear(Sequence sequence) override {
        target_->clear(sequence);
        draft_.clear(sequence);
        owner_.set_hidden_state(sequence, {});
    }

    void set_taps(Sequence sequence, size_t length, std::span<const kernels::Tap> taps) override {
        target_->set_taps(sequence, length, taps);
        std::vector<kernels::Tap> moved(taps.begin(), taps.end());
        for (kernels::Tap& tap : moved) tap.snapshot += first_bytes();
        draft_.set_taps(sequence, length, moved);
    }

private:
    size_t first_bytes() const { return target_->snapshot_bytes(0); }
    size_t second_bytes() const { return draft_.snapshot_bytes(0); }
    size_t hidden_bytes() const { return needs_snapshots() ? owner_.hidden_bytes_ : 0; }

    std::unique_ptr<Memory> target_;
    Memory& draft_;
    DraftModel& owner_;
};

DraftModel::DraftModel(const common_params& params, llama_context& target, size_t guesses)
    : target_(target),
      params_(params_for_drafter(params, *llama_get_model(&target))),
      threads_(new_threads(params), ggml_threadpool_free),
      loaded_(
          common_speculative_init_from_params(params_, const_cast<llama_model*>(llama_get_model(&target)), &target)),
      context_(context_of(*loaded_, params_)) {
    // Idle threads spin for a while, so two sets would take cores from each other.
    for (llama_context* context : {&target_, &context_}) llama_attach_threadpool(context, threads_.get(), nullptr);
    common_params_speculative options = params_.speculative;
    std::erase_if(options.types, std::not_fn(runs_a_model));
    if (!uses_head(params) && !has_memory())
        throw std::runtime_error(params_.model.path + " is no model of its own; for a head, add --spec-type draft-mtp");
    options.draft.n_max = static_cast<int32_t>(guesses);
    options.draft.backend_sampling = false;
    options.draft.ctx_tgt = &target_;
    options.draft.ctx_dft = &context_;
    drafter_.reset(common_speculative_init(options, llama_n_seq_max(&context_)));
    if (uses_head(params)) hidden_bytes_ = llama_model_n_embd_out(&description()) * sizeof(float);
}

bool DraftModel::has_memory() const { return llama_get_ctx_other(&context_) == nullptr; }

std::unique_ptr<Memory> DraftModel::join(std::unique_ptr<Memory> target, const PositionTable& positions) {
    if (!has_memory()) return target;
    memory_ = Memory::adapt(context_, positions, Windows::as_rows, target->row_bytes());
    if (!memory_->is_recognised()) throw std::runtime_error("the draft model's memory layout is not recognised");
    auto joint = std::make_unique<JointMemory>(std::move(target), *this);
    if (joint->needs_snapshots() && hidden_bytes_ > 0) hidden_offset_ = joint->snapshot_bytes(0) - hidden_bytes_;
    return joint;
}

bool DraftModel::follow(const common_batch& batch, std::span<const kernels::Tap> taps) {
    for (const kernels::Tap& tap : taps) {
        if (hidden_offset_ > 0) std::ranges::copy(hidden_state_at(tap.tokens - 1), tap.snapshot + hidden_offset_);
    }
    return common_speculative_process(drafter_.get(), batch);
}

void DraftModel::go_on_from(Sequence sequence, size_t index) { set_hidden_state(sequence, hidden_state_at(index)); }

Keys DraftModel::guess(Sequence sequence, size_t length, llama_pos position, Key next) {
    if (memory_) {
        before_guess_.resize(memory_->snapshot_bytes(sequence));
        memory_->copy_snapshot(sequence, before_guess_);
    }
    // A window moves on with each guess, and may reuse the cells that it leaves unless another sequence has them too.
    const auto spare = static_cast<Sequence>(llama_n_seq_max(&target_));
    const llama_pos window = memory_ ? llama_model_n_swa(&description()) : 0;
    if (window > 0)
        llama_memory_seq_cp(llama_get_memory(&context_), sequence, spare, std::max(position - window + 1, 0), -1);
    const llama_tokens unread;
    llama_tokens tokens;
    common_speculative_get_draft_params(drafter_.get(), sequence) = {.drafting = true,
                                                                     .pos0 = position,
                                                                     .id_last = static_cast<llama_token>(next),
                                                                     .prompt = &unread,
                                                                     .result = &tokens};
    common_speculative_draft(drafter_.get());
    if (window > 0) memory_->clear(spare);
    if (memory_) memory_->restore(sequence, {length, {}, before_guess_}, length);
    return {tokens.begin(), tokens.end()};
}

std::span<const std::byte> DraftModel::hidden_state_at(size_t index) const {
    if (hidden_bytes_ == 0) return {};
    const float* state = llama_get_embeddings_nextn_ith(&target_, static_cast<int32_t>(index));
    return {reinterpret_cast<const std::byte*>(state), hidden_bytes_};
}

// No bytes stand for zeros, so that nothing of the sequence's last owner is left.
void DraftModel::set_hidden_state(Sequence sequence, std::span<const std::byte> state) {
    std::vector<uint8_t> bytes(hidden_bytes_);
    std::ranges::copy(state, std::as_writable_bytes(std::span(bytes)).begin());
    common_speculative_set_state(drafter_.get(), sequence, bytes);
}

}  // namespace reprise::model
