#include "engine/prompt.h"

#include <algorithm>

namespace reprise::engine {

const model::Image* image_from(const Prompt& prompt, size_t index) {
    const auto found =
        std::ranges::upper_bound(prompt.images, index, {}, [](const auto& image) { return image->place.end(); });
    return found != prompt.images.end() ? found->get() : nullptr;
}

bool is_computable(const model::Model& model, const Prompt& prompt) {
    const Key size = llama_vocab_n_tokens(&model.vocabulary());
    for (size_t index = 0; index < prompt.keys.size(); ++index) {
        if (prompt.keys[index] >= size) return false;
        if (!is_media(prompt.keys[index])) continue;
        const model::Image* image = image_from(prompt, index);
        if (image == nullptr || image->place.first > index) return false;
    }
    return true;
}

}  // namespace reprise::engine
