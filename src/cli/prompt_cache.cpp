#include "cli/prompt_cache.h"

#include <log.h>

#include <system_error>
#include <utility>

namespace reprise::cli {

PromptCache::PromptCache(const common_params& params, engine::Engine& engine)
    : path_(params.path_prompt_cache),
      saves_answers_(params.prompt_cache_all),
      read_only_(params.prompt_cache_ro),
      engine_(engine) {
    if (path_.empty() || !std::filesystem::exists(path_)) return;
    if (!std::filesystem::is_regular_file(path_)) throw cache::NotAStateFile(path_.string() + " is not a prompt cache");
    if (std::filesystem::is_empty(path_)) return;

    cache::StateFile file = engine_.load_file(path_);
    if (!file.branches.empty()) keys_ = std::move(file.branches.front());
    has_state_ = file.outcome == cache::StateFile::Outcome::loaded;
    if (!has_state_) LOG_WRN("prompt cache: rebuilding %s, since %s\n", path_.c_str(), file.reason.c_str());
}

void PromptCache::note_prompt(const Keys& prompt, const engine::Stats& stats) {
    if (path_.empty() || std::exchange(seen_prompt_, true)) return;
    const size_t shared = shared_length(keys_, prompt);
    const bool is_whole = has_state_ && shared == prompt.size();
    if (is_whole) {
        LOG_INF("prompt cache: exact match for all %zu tokens of the prompt\n", shared);
    } else if (has_state_) {
        LOG_INF("prompt cache: matches %zu of the prompt's %zu tokens\n", shared, prompt.size());
    }
    // A longer prompt's file is kept. One for this prompt that lacked some of its state is made complete.
    if (!is_whole || (keys_.size() == prompt.size() && stats.computed > 1)) save(prompt);
}

void PromptCache::note_answer(const Keys& prompt_and_answer) {
    if (!path_.empty() && saves_answers_) save(prompt_and_answer);
}

void PromptCache::save(const Keys& keys) {
    if (read_only_) return;
    try {
        const engine::SavedFile saved = engine_.save_file(path_, keys);
        LOG_INF("prompt cache: saved %zu tokens to %s\n", saved.tokens, path_.c_str());
    } catch (const std::system_error& error) {
        // The answer is still worth having.
        LOG_ERR("prompt cache: %s\n", error.what());
        failed_ = true;
    }
}

}  // namespace reprise::cli
