// Public request traces, which give each prompt as the ids of its blocks: equal ids mean an equal prefix.
#pragma once

#include <filesystem>
#include <vector>

#include "store/key.h"

namespace reprise::bench {

struct TracedRequest {
    double time = 0;
    size_t length = 0;
    size_t block_size = 0;
    std::vector<int64_t> blocks;

    // Keys past the last block belong to this request alone, which `serial` tells from the others.
    Keys keys(int64_t serial) const;
};

// A file of Mooncake's, or a folder of kv-cache-tester's agent runs, which are played at the same time.
std::vector<TracedRequest> read_trace(const std::filesystem::path& path);

}  // namespace reprise::bench
