// Saves conversations to prompt-cache and slot files, restores them, and erases them. Not thread-safe.
//
// All of these throw what cache/state_file.h does. An unknown slot is a std::invalid_argument; a busy one is
// Unavailable. To any other scope than its conversation's, a slot is empty.
#pragma once

#include <filesystem>
#include <functional>

#include "cache/state_file.h"
#include "engine/idle_work.h"

namespace reprise::engine {

struct SavedFile {
    size_t tokens = 0;
    size_t bytes = 0;
};

class ConversationFiles {
public:
    ConversationFiles(const model::Model& model, Caches& caches, Slots& slots, IdleWork& idle,
                      const cache::Identity& identity)
        : model_(model), caches_(caches), slots_(slots), idle_(idle), identity_(identity) {}

    SavedFile save_file(const std::filesystem::path& path, const Keys& keys);
    // Its branches end before any image.
    cache::StateFile load_file(const std::filesystem::path& path);
    SavedFile save_slot(const Scope& scope, int slot, const std::filesystem::path& path);
    // A file with only tokens is rebuilt while idle, from `prompt_of` them. A damaged one leaves the slot as it was.
    cache::StateFile restore_slot(const Scope& scope, int slot, const std::filesystem::path& path,
                                  const std::function<Prompt(const Keys&)>& prompt_of);
    // Forgets the part of the slot's conversation that no other shares, on disk too. Returns its length.
    size_t erase_slot(const Scope& scope, int slot);

private:
    Slot& idle_slot(int slot);
    cache::StateFile read_file(const Scope& scope, const std::filesystem::path& path);

    const model::Model& model_;
    Caches& caches_;
    Slots& slots_;
    IdleWork& idle_;
    cache::Identity identity_;
};

}  // namespace reprise::engine
