// What saved state and saved tokens are valid for.
#pragma once

#include <filesystem>

#include "model/model.h"
#include "store/hash.h"

namespace reprise::model {

// Covers everything that changes the numbers: the content of weights, adapters and a draft model, the cache types,
// RoPE, where each tensor is computed, the instruction set, and the versions of llama.cpp and of our arithmetic. The
// weights are hashed once, and the result remembered in `memo_folder`.
store::Digest state_identity(const Model& model, const common_params& params, const std::filesystem::path& memo_folder);

store::Digest vocabulary_identity(const Model& model);

}  // namespace reprise::model
