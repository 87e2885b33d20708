#include "engine/drafter.h"

#include <ngram-map.h>

#include <algorithm>

#include "model/model.h"

namespace reprise::engine {

Keys Drafter::draft(KeySpan keys, size_t most) {
    constexpr common_ngram_simple_config kSearch = {.size_ngram = 4, .size_mgram = model::kLongestDraft};
    if (waiting_ > 0) {
        --waiting_;
        return {};
    }
    history_.insert(history_.end(), keys.begin() + std::ssize(history_), keys.end() - 1);
    llama_tokens found = common_ngram_simple_draft(kSearch, history_, static_cast<llama_token>(keys.back()));
    found.resize(std::min({found.size(), length_, most}));
    return {found.begin(), found.end()};
}

void Drafter::note_result(size_t drafted, size_t accepted) {
    constexpr size_t kLongestPause = 64;
    length_ = accepted == drafted ? std::min(2 * length_ + 1, model::kLongestDraft) : std::max(length_ / 2, kShortest);
    waiting_ = accepted == 0 ? pause_ : 0;
    pause_ = accepted == 0 ? std::min(2 * pause_ + 2, kLongestPause) : pause_ / 2;
}

}  // namespace reprise::engine
