#include "engine/answer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace reprise::engine {
namespace {

// The length of `text` without a last character whose bytes have not all come.
size_t whole_characters(std::string_view text) {
    for (size_t back = 1; back <= std::min<size_t>(3, text.size()); ++back) {
        const auto length = static_cast<size_t>(std::countl_one(static_cast<uint8_t>(text[text.size() - back])));
        if (length != 1) return length > back ? text.size() - back : text.size();
    }
    return text.size();
}

void check_infill_sampler(const common_params_sampling& sampling) {
    constexpr int kMostCandidates = 1000;
    const auto infill = std::ranges::find(sampling.samplers, COMMON_SAMPLER_TYPE_INFILL);
    if (infill == sampling.samplers.end()) return;
    // It can end the turn where a grammar does not allow that, and llama.cpp would then abort.
    if (!sampling.grammar.empty())
        throw std::invalid_argument("the infill sampler cannot be used with a grammar, a schema or tools");
    // It compares every pair of candidates, which for a whole vocabulary would stop the engine for minutes.
    const bool follows_top_k = std::find(sampling.samplers.begin(), infill, COMMON_SAMPLER_TYPE_TOP_K) != infill;
    if (!follows_top_k || sampling.top_k <= 0 || sampling.top_k > kMostCandidates)
        throw std::invalid_argument("the infill sampler must come after a top_k from 1 to 1000");
}

common_sampler_ptr make_sampler(const model::Model& model, common_params_sampling& sampling) {
    check_infill_sampler(sampling);
    try {
        if (common_sampler_ptr sampler{common_sampler_init(&model.description(), sampling)}) return sampler;
    } catch (const std::exception& error) {
        throw std::invalid_argument(std::string("cannot sample with these settings: ") + error.what());
    }
    throw std::invalid_argument("cannot sample with these settings");
}

}  // namespace

StopScanner::StopScanner(std::vector<std::string> stops) : stops_(std::move(stops)) { std::erase(stops_, ""); }

std::optional<std::string> StopScanner::append(std::string_view piece, bool is_last) {
    unsettled_ += piece;
    std::optional<std::string> found;
    size_t end = std::string::npos;
    for (const std::string& stop : stops_) {
        if (const size_t at = unsettled_.find(stop); at < end) {
            end = at;
            found = stop;
        }
    }
    if (!found && !is_last) {
        for (const std::string& stop : stops_) end = std::min(end, string_find_partial_stop(unsettled_, stop));
    }
    end = whole_characters(std::string_view(unsettled_).substr(0, end));
    settled_ += end;
    unsettled_.erase(0, end);
    return found;
}

Answer::Answer(const model::Model& model, const Request& request)
    : vocabulary_(model.vocabulary()),
      sampling_(request.sampling),
      sampler_(make_sampler(model, sampling_)),
      scanner_(request.stops),
      keep_logits_(request.keep_logits),
      show_special_(request.show_special),
      probabilities_after_sampling_(request.probabilities_after_sampling),
      remaining_(std::min(request.max_tokens, model.capacity() - request.prompt.keys.size())),
      limit_(remaining_ < request.max_tokens ? StopReason::context_full : StopReason::max_tokens) {
    // Penalties look back into the prompt, however much of it is cached.
    for (const Key key : request.prompt.keys) {
        if (!is_media(key)) common_sampler_accept(sampler_.get(), static_cast<llama_token>(key), false);
    }
    if (remaining_ == 0) finished_ = Finished{limit_};
}

Token Answer::next(model::Model& model, int output) {
    const llama_token id = model.sample(*sampler_, output);
    // With every token ruled out, one is chosen all the same, and a grammar would abort on an end of turn.
    const llama_token_data_array& candidates = *common_sampler_get_candidates(sampler_.get(), false);
    if (!sampling_.grammar.empty() && llama_vocab_is_eog(&vocabulary_, id) &&
        !(candidates.data[candidates.selected].logit > -INFINITY))
        throw std::runtime_error("no token is allowed");
    common_sampler_accept(sampler_.get(), id, true);
    Token token = {{id, piece_of(id)}};
    if (keep_logits_) token.logits.assign(model.logits(output).begin(), model.logits(output).end());
    if (sampling_.n_probs > 0) {
        probabilities_after_sampling_ ? add_sampler_probabilities(token)
                                      : add_probabilities(token, model.logits(output));
    }

    const bool ends_turn = llama_vocab_is_eog(&vocabulary_, id);
    --remaining_;
    if (auto stop = scanner_.append(token.chosen.piece, ends_turn || remaining_ == 0)) {
        finished_ = Finished{StopReason::stop_string, std::move(*stop)};
    } else if (ends_turn || remaining_ == 0) {
        finished_ = Finished{ends_turn ? StopReason::end_of_turn : limit_};
    }
    token.settled_bytes = scanner_.settled_bytes();
    return token;
}

// The chat parser needs to see the special tokens that it names, such as those around a tool call.
std::string Answer::piece_of(llama_token token) const {
    return common_token_to_piece(&vocabulary_, token, show_special_ || sampling_.preserved_tokens.contains(token));
}

void Answer::add_probabilities(Token& token, std::span<const float> logits) const {
    std::vector<llama_token> ids(logits.size());
    std::iota(ids.begin(), ids.end(), 0);
    const auto likeliest = std::span(ids).first(std::min<size_t>(sampling_.n_probs, ids.size()));
    std::partial_sort(ids.begin(), ids.begin() + std::ssize(likeliest), ids.end(),
                      [&](llama_token a, llama_token b) { return logits[a] > logits[b]; });
    const float peak = logits[ids.front()];
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - peak);
    const auto probability = [&](llama_token id) { return static_cast<float>(std::exp(logits[id] - peak) / total); };
    token.chosen.probability = probability(token.chosen.token);
    for (const llama_token id : likeliest) token.likeliest.push_back({id, piece_of(id), probability(id)});
}

void Answer::add_sampler_probabilities(Token& token) const {
    const llama_token_data_array* candidates = common_sampler_get_candidates(sampler_.get(), true);
    for (const llama_token_data& candidate : std::span(candidates->data, candidates->size)) {
        if (candidate.id == token.chosen.token) token.chosen.probability = candidate.p;
        if (candidate.p > 0 && std::ssize(token.likeliest) < sampling_.n_probs) {
            token.likeliest.push_back({candidate.id, piece_of(candidate.id), candidate.p});
        }
    }
}

}  // namespace reprise::engine
