// Puts a model through the real engine and cache in each way that has corrupted other caches, and compares its full
// logits with those of a cold run.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "model/model.h"

namespace reprise::engine {

struct CheckResult {
    std::string name;
    size_t prompt = 0;
    size_t reused = 0;
    bool identical = false;
    float largest_difference = 0;
    bool passed = false;  // by the guarantee in force for this model
};

// `folder` is for the disk tier. `progress` is told how many checks of how many are done.
std::vector<CheckResult> self_check(model::Model& model, const std::filesystem::path& folder,
                                    const std::function<void(size_t done, size_t total)>& progress);

}  // namespace reprise::engine
