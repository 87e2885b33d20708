#include "cli/draft_flags.h"

#include <speculative.h>

#include <algorithm>

namespace reprise::cli {

void settle_drafting(Flags& flags) {
    constexpr uint16_t kRepeatedTokens = 4;  // llama.cpp's 12 would miss the lines between two edits
    common_params_speculative& drafting = flags.params.speculative;
    std::vector<common_speculative_type>& types = drafting.types;
    const bool is_off = flags.given.contains("--spec-type") && types.back() == COMMON_SPECULATIVE_TYPE_NONE;
    std::erase(types, COMMON_SPECULATIVE_TYPE_NONE);
    for (const common_speculative_type type : types) {
        const std::string name = common_speculative_type_to_str(type);
        if (!name.starts_with("ngram-") && !model::runs_a_model(type))
            throw std::invalid_argument("--spec-type " + name + " is not implemented");
    }
    const auto has = [&](common_speculative_type type) { return std::ranges::count(types, type) > 0; };
    if (!flags.given.contains("--spec-type")) types.push_back(COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE);
    if (drafting.has_dft() && !has(COMMON_SPECULATIVE_TYPE_DRAFT_MTP))
        types.push_back(COMMON_SPECULATIVE_TYPE_DRAFT_SIMPLE);
    if (has(COMMON_SPECULATIVE_TYPE_DRAFT_SIMPLE) && (!drafting.has_dft() || has(COMMON_SPECULATIVE_TYPE_DRAFT_MTP)))
        throw std::invalid_argument("--spec-type draft-simple needs a model, from -md, and cannot go with draft-mtp");

    if (!flags.given.contains("--spec-ngram-simple-size-n")) drafting.ngram_simple.size_n = kRepeatedTokens;
    if (!flags.given.contains("--spec-ngram-simple-size-m"))
        drafting.ngram_simple.size_m = std::max<uint16_t>(model::kLongestDraft, drafting.ngram_simple.size_n);
    flags.model.guesses = drafting.draft.n_max;
    if (!flags.given.contains("--spec-draft-n-max")) drafting.draft.n_max = model::kLongestDraft;
    if (is_off) drafting.draft.n_max = 0;
    if (drafting.draft.n_max == 0) types.clear();
}

}  // namespace reprise::cli
