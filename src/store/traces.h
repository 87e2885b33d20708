// Fingerprints of the latest prompts, in a table of the disk index. They outlast the state that they stand for and do
// not depend on a model, so a later run can tell why it lacks that state. They hold no text and no tokens.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "store/database.h"

namespace reprise::store {

using Time = std::chrono::sys_time<std::chrono::microseconds>;

struct Trace {
    uint64_t fingerprint = 0;  // of the client's own text, and who sent it
    uint64_t setup = 0;        // of the model and settings that computed it
    uint64_t keys_hash = 0;
    size_t keys = 0;
    size_t bytes = 0;   // that it added to the cache, at most
    std::string model;  // a label for people
};

constexpr size_t kMostTraces = 1024;

// All throw DatabaseError.
void add_trace(Database& index, const Trace& trace, Time now);
std::vector<Trace> read_traces(Database& index);  // the newest first
void forget_traces(Database& index, Time before);

}  // namespace reprise::store
