// What a request gives the model to read, and where it is likely to be cut.
#pragma once

#include <vector>

#include "model/model.h"
#include "store/key.h"

namespace reprise::engine {

struct Prompt {
    Scope scope;
    Keys keys;
    std::vector<size_t> message_starts;   // ascending
    std::vector<size_t> likely_branches;  // other places where the client is expected to cut the text
    model::AdapterScales adapters;        // each choice needs a scope of its own
    model::Images images;                 // one for each run of keys that are not tokens
};

// The image that has key `index`, or else the first one after it. Null if there is none.
const model::Image* image_from(const Prompt& prompt, size_t index);

// Whether the model can compute every key.
bool is_computable(const model::Model& model, const Prompt& prompt);

}  // namespace reprise::engine
