// --prompt-cache, --prompt-cache-all and --prompt-cache-ro, with their llama.cpp meanings.
#pragma once

#include <filesystem>

#include "engine/engine.h"

namespace reprise::cli {

class PromptCache {
public:
    // Loads the file, if there is one. Throws if it is some other kind of file, which is left as it is.
    PromptCache(const common_params& params, engine::Engine& engine);

    // What the file held, which stands in for a prompt that was not given.
    const Keys& keys() const { return keys_; }
    bool failed() const { return failed_; }

    // Call when a prompt has been computed. Only a run's first prompt is saved.
    void note_prompt(const Keys& prompt, const engine::Stats& stats);
    void note_answer(const Keys& prompt_and_answer);

private:
    void save(const Keys& keys);

    std::filesystem::path path_;
    bool saves_answers_;
    bool read_only_;
    engine::Engine& engine_;
    Keys keys_;
    bool has_state_ = false;
    bool seen_prompt_ = false;
    bool failed_ = false;
};

}  // namespace reprise::cli
