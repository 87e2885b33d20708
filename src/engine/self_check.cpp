#include "engine/self_check.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "engine/engine.h"

namespace reprise::engine {
namespace {

struct Outcome {
    Keys keys;  // that the logits follow
    std::vector<float> logits;
    size_t reused = 0;
};

class Checker {
public:
    // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must repeat
    Checker(model::Model& model, const std::filesystem::path& folder) : model_(model) {
        constexpr size_t kBudget = size_t{4} << 30;
        options_.caches = {kBudget, cache::DiskOptions{folder, kBudget}};
        engine_.emplace(model_, options_);
        // Long enough for a window to wrap, and for several chunks.
        const size_t window = std::max(llama_model_n_swa(&model.description()), 128);
        length_ = std::min(std::max(3 * window, 3 * model.chunk()) + 21, model.capacity() * 7 / 8);
    }

    std::vector<CheckResult> run(const std::function<void(size_t, size_t)>& progress) {
        const std::pair<const char*, void (Checker::*)(CheckResult&)> checks[] = {
            {"small batches", &Checker::small_batches},
            {"decode against prefill", &Checker::decoding},
            {"a neighbour in the batch", &Checker::neighbour},
            {"a branch near the end", &Checker::late_branch},
            {"a branch behind the window", &Checker::early_branch},
            {"a rewind in the same slot", &Checker::rewind},
            {"the same prompt again", &Checker::repeat},
            {"a restore from disk", &Checker::from_disk},
        };
        prompt_ = text(length_);
        Request first = request(prompt_);
        first.prompt.likely_branches = {early_position(),
                                        late_position()};  // or snapshots there would depend on timing
        progress(0, std::size(checks));
        submit({first});
        std::vector<CheckResult> results;
        for (const auto& [name, check] : checks) {
            (this->*check)(results.emplace_back(CheckResult{name}));
            progress(results.size(), std::size(checks));
        }
        return results;
    }

private:
    void small_batches(CheckResult& result) {
        Request asked = request(text(60));
        asked.largest_batch = 7;
        compare(submit({asked}).front(), result);
    }

    // With fixed chunks, an answer's tokens are never reused, so it is the same answer that must come out again.
    void decoding(CheckResult& result) { compare_answer(submit({request(text(40), kAnswer)}).front(), result); }

    void neighbour(CheckResult& result) {
        compare_answer(submit({request(text(25), 2 * kAnswer), request(text(40), kAnswer)}).back(), result);
    }

    void late_branch(CheckResult& result) { resume(branch_at(late_position()), result); }
    void early_branch(CheckResult& result) { resume(branch_at(early_position()), result); }
    void repeat(CheckResult& result) { resume(prompt_, result); }

    void rewind(CheckResult& result) {
        submit({in_first_slot(request(branch_at(length_)))});
        compare(submit({in_first_slot(request(branch_at(early_position())))}).front(), result);
    }

    void from_disk(CheckResult& result) {
        // Makes this the conversation's latest turn, which is what the disk keeps.
        const Keys last = branch_at(length_);
        submit({request(last)});
        engine_.emplace(model_, options_);
        resume(last, result);
    }

    // From the cache itself: the slot is given something else to hold first.
    void resume(const Keys& keys, CheckResult& result) {
        submit({in_first_slot(request(text(3)))});
        compare(submit({in_first_slot(request(keys))}).front(), result);
        result.passed &= result.reused > 0 || shared_length(keys, prompt_) <= model_.chunk() + cache::kNearEnough;
    }

    void compare_answer(const Outcome& outcome, CheckResult& result) {
        compare(outcome, result, model_.chunk() > 1 ? kAnswer : 1);
    }

    void compare(const Outcome& outcome, CheckResult& result, size_t generated = 1) {
        Request cold =
            request(Keys(outcome.keys.begin(), outcome.keys.end() - static_cast<ptrdiff_t>(generated - 1)), generated);
        cold.use_cache = false;
        cold.prompt.scope = "cold";
        const std::vector<float> expected = submit({cold}).front().logits;
        double error = 0;
        double size = 0;
        for (size_t i = 0; i < expected.size(); ++i) {
            if (expected[i] == outcome.logits[i] && std::isinf(expected[i])) continue;
            result.largest_difference = std::max(result.largest_difference, std::abs(expected[i] - outcome.logits[i]));
            error += std::pow(expected[i] - outcome.logits[i], 2);
            size += std::pow(expected[i], 2);
        }
        result.prompt = outcome.keys.size();
        result.reused = outcome.reused;
        result.identical =
            std::ranges::equal(std::as_bytes(std::span(expected)), std::as_bytes(std::span(outcome.logits)));
        // Where batches may round differently, no more can be asked than that the logits are not those of other text.
        constexpr double kRounding = 0.3;
        result.passed = std::isfinite(size) &&
                        (model_.is_exact() ? result.identical : std::sqrt(error) < kRounding * std::sqrt(size));
    }

    std::vector<Outcome> submit(const std::vector<Request>& requests) {
        std::vector<Outcome> outcomes;
        outcomes.reserve(requests.size());
        for (const Request& asked : requests) outcomes.push_back({asked.prompt.keys});
        Ticket ticket = engine_->submit(requests);
        for (size_t unfinished = requests.size(); unfinished > 0;) {
            std::optional<Event> event = ticket.next(std::chrono::seconds(1));
            if (!event) continue;
            Outcome& outcome = outcomes[event->choice];
            if (const auto* failure = std::get_if<Failed>(&event->what)) throw std::runtime_error(failure->message);
            if (auto* token = std::get_if<Token>(&event->what)) {
                outcome.keys.push_back(token->chosen.token);
                outcome.logits = std::move(token->logits);
            } else if (std::holds_alternative<Finished>(event->what)) {
                outcome.keys.pop_back();
                outcome.reused = event->stats.reused;
                --unfinished;
            }
        }
        return outcomes;
    }

    Request request(Keys keys, size_t generated = 1) const {
        Request made = {{Scope(), std::move(keys)}};
        made.max_tokens = generated;
        made.keep_logits = true;
        made.sampling.temp = 0;
        for (llama_token token = 0; token < llama_vocab_n_tokens(&model_.vocabulary()); ++token) {
            if (llama_vocab_is_eog(&model_.vocabulary(), token)) made.sampling.logit_bias.push_back({token, -INFINITY});
        }
        return made;
    }

    static Request in_first_slot(Request asked) {
        asked.slot = 0;
        return asked;
    }

    Keys text(size_t count) {
        Keys keys(count);
        for (Key& key : keys) key = static_cast<Key>(random_() % llama_vocab_n_tokens(&model_.vocabulary()));
        return keys;
    }

    size_t early_position() const { return length_ * 2 / 5; }
    size_t late_position() const { return length_ - 10; }

    Keys branch_at(size_t position) {
        Keys keys = text(position + 3);
        std::copy_n(prompt_.begin(), position, keys.begin());
        return keys;
    }

    static constexpr size_t kAnswer = 8;

    model::Model& model_;
    EngineOptions options_;
    std::optional<Engine> engine_;
    std::mt19937 random_;
    size_t length_;
    Keys prompt_;
};

}  // namespace

std::vector<CheckResult> self_check(model::Model& model, const std::filesystem::path& folder,
                                    const std::function<void(size_t done, size_t total)>& progress) {
    return Checker(model, folder).run(progress);
}

}  // namespace reprise::engine
