#include "traces.h"

#include <json.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <map>
#include <ranges>
#include <set>

namespace reprise::bench {
namespace {

std::vector<int64_t> blocks_of(const common_json& request, int64_t run) {
    std::vector<int64_t> blocks;
    for (const common_json& id : request.at("hash_ids")) blocks.push_back(run << 32 | id.get<int64_t>());
    return blocks;
}

void add_agent_requests(const common_json& requests, double start, int64_t run, std::vector<TracedRequest>& trace) {
    for (const common_json& request : requests) {
        const double time = start + request.at("t").get<double>();
        if (request.contains("requests")) {
            add_agent_requests(request.at("requests"), time, run, trace);
        } else if (request.at("in").get<int64_t>() > 1) {
            trace.push_back({time, request.at("in").get<size_t>(), 64, blocks_of(request, run)});
        }
    }
}

}  // namespace

Keys TracedRequest::keys(int64_t serial) const {
    Keys keys(length, -1 - serial);
    for (size_t i = 0; i < std::min(length, blocks.size() * block_size); ++i) keys[i] = blocks[i / block_size];
    return keys;
}

std::vector<TracedRequest> read_trace(const std::filesystem::path& path) {
    std::vector<TracedRequest> trace;
    if (std::filesystem::is_directory(path)) {
        int64_t run = 0;
        for (const auto& name : std::set<std::filesystem::path>(std::filesystem::directory_iterator(path), {})) {
            std::ifstream file(name);
            add_agent_requests(common_json::parse({std::istreambuf_iterator<char>(file), {}}).at("requests"), 0, run++,
                               trace);
        }
    } else {
        std::ifstream file(path);
        for (std::string line; std::getline(file, line);) {
            const common_json request = common_json::parse(line);
            trace.push_back({request.at("timestamp").get<double>(), request.at("input_length").get<size_t>(), 512,
                             blocks_of(request, 0)});
        }
    }
    std::multimap<double, TracedRequest> by_time;  // keeps the order of equal times
    for (TracedRequest& request : trace) by_time.emplace(request.time, std::move(request));
    std::ranges::move(std::views::values(by_time), trace.begin());
    return trace;
}

}  // namespace reprise::bench
