// An image in a prompt, or one tile of it. It holds no pixels, as most are in the cache and are never looked at again.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "model/positions.h"
#include "store/hash.h"

namespace reprise::model {

struct Image {
    ImagePlace place;
    store::Digest digest;     // of all that its embeddings depend on; its keys repeat this
    bool is_two_way = false;  // its keys attend to each other, so they must share a batch
    // Fills [keys][the model's input width]. Slow, and only for the thread that runs the model.
    std::function<void(std::span<float>)> encode;
};

// In the order of the prompt.
using Images = std::vector<std::shared_ptr<const Image>>;

}  // namespace reprise::model
