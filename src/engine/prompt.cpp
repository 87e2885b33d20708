#include "engine/prompt.h"

#include <algorithm>

namespace reprise::engine {

bool is_computable(const model::Model& model, const Prompt& prompt) {
    const Key size = llama_vocab_n_tokens(&model.vocabulary());
    return std::ranges::all_of(prompt.keys, [&](Key key) { return key >= 0 && key < size; });
}

}  // namespace reprise::engine
