// The generated test models, which `make test` writes to build/models.
#pragma once

#include <gtest/gtest.h>
#include <log.h>

#include <random>

#include "model/model.h"

namespace reprise::test {

inline common_params tiny_params(const std::string& name, int threads = 2) {
    common_init();
    common_log_set_verbosity_thold(LOG_LEVEL_ERROR);
    common_params params;
    params.model.path = "build/models/" + name + "-tiny.gguf";
    params.n_ctx = 2048;
    params.n_parallel = 4;
    params.fit_params = false;
    params.warmup = false;
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads;
    return params;
}

inline Keys random_keys(size_t count, std::mt19937& random) {
    Keys keys(count);
    for (Key& key : keys) key = 1000 + static_cast<Key>(random() % 20'000);
    return keys;
}

// Hybrid, sliding-window, transformer and recurrent.
#define FOR_EACH_KIND_OF_MODEL(Suite)                                                        \
    INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("qwen35", "gemma4", "llama", "mamba"), \
                             [](const auto& name) { return name.param; })

}  // namespace reprise::test
