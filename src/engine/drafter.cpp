#include "engine/drafter.h"

#include <algorithm>

namespace reprise::engine {

bool Drafter::Backoff::may_try() {
    if (waiting_ == 0) return true;
    --waiting_;
    return false;
}

void Drafter::Backoff::note(bool succeeded) {
    constexpr size_t kLongestPause = 64;
    waiting_ = !succeeded && pause_ > patience_ ? pause_ : 0;
    pause_ = succeeded ? pause_ / 2 : std::min(2 * pause_ + 2, kLongestPause);
}

Keys Drafter::draft(model::Model& model, model::Sequence sequence, KeySpan keys, size_t most) {
    Keys found = repeats_.may_try() ? find_repeat(model, keys, std::min(length_, most)) : Keys();
    was_repeat_ = !found.empty();
    if (!was_repeat_ && model.draft_model() != nullptr && guesses_.may_try())
        found = model.guess(sequence, keys.size() - 1, keys.back());
    // A repeat may run into an image, and a draft model's vocabulary may be a little larger.
    const Key tokens = llama_vocab_n_tokens(&model.vocabulary());
    found.erase(std::ranges::find_if(found, [&](Key key) { return is_media(key) || key >= tokens; }), found.end());
    found.resize(std::min(found.size(), most));
    return found;
}

void Drafter::note_result(size_t drafted, size_t accepted) {
    (was_repeat_ ? repeats_ : guesses_).note(accepted > 0);
    if (!was_repeat_) return;
    common_speculative_accept(ngrams_.get(), 0, accepted);
    length_ = accepted == drafted ? std::min(2 * length_ + 1, model::kLongestDraft) : std::max(length_ / 2, kShortest);
}

Keys Drafter::find_repeat(const model::Model& model, KeySpan keys, size_t most) {
    const bool is_first = history_.empty();
    std::ranges::copy(tokens_of(keys.first(keys.size() - 1).subspan(history_.size())), std::back_inserter(history_));
    if (is_first) {
        common_params_speculative options = model.drafting();
        ngrams_.reset(common_speculative_init(options, 1));
        common_speculative_begin(ngrams_.get(), 0, history_);
    }
    if (ngrams_ == nullptr) return {};
    llama_tokens found;
    common_speculative_get_draft_params(ngrams_.get(), 0) = {.drafting = true,
                                                             .n_max = static_cast<int32_t>(most),
                                                             .id_last = static_cast<llama_token>(keys.back()),
                                                             .prompt = &history_,
                                                             .result = &found};
    common_speculative_draft(ngrams_.get());
    return {found.begin(), found.end()};
}

}  // namespace reprise::engine
