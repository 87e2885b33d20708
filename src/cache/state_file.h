// Prompt-cache and slot files: the tokens of a conversation, and whatever the cache holds along them.
#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

#include "cache/prefix_cache.h"
#include "store/hash.h"

namespace reprise::cache {

struct Identity {
    store::Digest state;       // everything that changes the numbers
    store::Digest vocabulary;  // what the keys mean
};

// The path is that of some other kind of file.
struct NotAStateFile : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct StateFile {
    enum class Outcome : uint8_t {
        loaded,
        tokens_only,       // written by llama.cpp, another release, or with another model, setting or machine
        other_vocabulary,  // so not even the tokens are of use
        damaged,           // the tokens, if there are any, and the state loaded before the damage are right
    };

    Outcome outcome = Outcome::loaded;
    std::string reason;          // for any other outcome
    std::vector<Keys> branches;  // the conversation, then the ways in which it is expected to go on
    size_t bytes = 0;
};

// Replaces the file in one step, and returns its size. Throws std::system_error.
size_t save_state_file(const std::filesystem::path& path, const PrefixCache& cache, const Identity& identity,
                       const std::vector<Keys>& branches, const Scope& scope = {});

// Adds the file's state to the cache if it has the same identity. Throws NotAStateFile or std::system_error.
StateFile load_state_file(const std::filesystem::path& path, PrefixCache& cache, const Identity& identity,
                          const Scope& scope = {});

}  // namespace reprise::cache
