#include "engine/engine.h"

#include <future>

#include "support/fake_model.h"
#include "support/files.h"
#include "support/tiny_model.h"

namespace reprise::test {
namespace {

using namespace engine;

struct Result {
    std::vector<std::pair<llama_token, float>> tokens;  // with their probabilities
    Stats stats;
};

// Waits for every choice to finish, or hangs up after some events.
std::vector<Result> collect(Ticket ticket, size_t choices = 1, size_t most_events = SIZE_MAX) {
    std::vector<Result> results(choices);
    for (; choices > 0 && most_events > 0; --most_events) {
        const Event event = ticket.next(std::chrono::minutes(5)).value();
        results[event.choice].stats = event.stats;
        if (const auto* token = std::get_if<Token>(&event.what))
            results[event.choice].tokens.emplace_back(token->chosen.token, token->chosen.probability);
        if (const auto* failure = std::get_if<Failed>(&event.what)) throw std::runtime_error(failure->message);
        if (std::holds_alternative<Finished>(event.what)) --choices;
    }
    return results;
}

Request request(Keys keys, size_t max_tokens, uint32_t seed = 0) {
    Request made = {{Scope(), std::move(keys)}};
    made.max_tokens = max_tokens;
    made.sampling.n_probs = 1;
    made.sampling.seed = seed;
    made.sampling.temp = seed == 0 ? 0 : 1;
    return made;
}

class Engines : public testing::TestWithParam<std::string> {
protected:
    Result alone(Request asked) {
        asked.use_cache = false;
        return collect(engine->submit({std::move(asked)})).front();
    }

    void start(size_t budget = 256 << 20, size_t most_jobs = 256) {
        engine.emplace(model, EngineOptions{{budget}, {}, most_jobs});
    }

    std::mt19937 random = seeded(1);
    common_params params = tiny_params(GetParam());
    model::Model model{params};
    std::optional<Engine> engine;
};

TEST_P(Engines, SixteenClientsWithDisconnectsAndATightBudgetGetWhatTheyGetAlone) {
    const ScratchFolder folder;
    engine.emplace(model, EngineOptions{{1 << 20, cache::DiskOptions{folder.path(), 4 << 20}}});
    const Keys shared = random_keys(700, random);
    std::vector<std::future<std::vector<std::pair<Request, Result>>>> clients(16);
    for (unsigned client = 0; client < 16; ++client) {
        clients[client] = std::async(std::launch::async, [&, client] {
            std::mt19937 own = seeded(client);
            Keys keys = prefix(shared, below(shared.size(), own));
            std::vector<std::pair<Request, Result>> answered;
            for (unsigned turn = 0; turn < rounds(2); ++turn) {
                keys = prefix(keys, std::min<size_t>(keys.size(), 900)) + random_keys(1 + below(60, own), own);
                const Request asked = request(keys, 1 + below(12, own), client % 2 * client);
                if (below(2, own) == 0) collect(engine->submit({asked}), 1, below(6, own));
                const Result& result = answered.emplace_back(asked, collect(engine->submit({asked})).front()).second;
                for (const auto& [token, probability] : result.tokens) keys.push_back(token);
            }
            return answered;
        });
    }
    for (auto& client : clients) client.wait();
    for (auto& client : clients) {
        for (const auto& [asked, result] : client.get()) EXPECT_EQ(result.tokens, alone(asked).tokens);
    }
    engine.reset();
}

TEST_P(Engines, RequestsThatArriveTogetherComputeTheirSharedPrefixOnce) {
    start();
    const Keys shared = random_keys(400, random);
    std::vector<Request> requests(6);
    for (Request& one : requests) one = request(shared + random_keys(20, random), 2);
    const std::vector<Result> results = collect(engine->submit(requests), requests.size());
    size_t computed = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
        computed += results[i].stats.computed;
        EXPECT_EQ(results[i].tokens, alone(requests[i]).tokens);
    }
    EXPECT_EQ(computed, 400 + 6 * 20);
}

TEST_P(Engines, AnswersThatOutgrowTheContextTogetherAreParkedAndNoneFails) {
    start();
    std::vector<Request> requests(2);
    for (Request& one : requests) one = request(random_keys(890, random), 150, 7);
    const std::vector<Result> results = collect(engine->submit(requests), requests.size());
    EXPECT_GT(results[1].stats.first_token, 0);
    EXPECT_LT(results[1].stats.first_token, results[0].stats.last_token) << "they ran together";
    for (size_t i = 0; i < requests.size(); ++i) {
        EXPECT_EQ(results[i].tokens.size(), 150);
        EXPECT_EQ(results[i].stats.computed, 890) << "parking lost nothing";
        EXPECT_EQ(results[i].tokens, alone(requests[i]).tokens);
    }
}

TEST_P(Engines, AStreamKeepsGoingWhileALongPromptIsComputed) {
    start();
    Ticket ticket = engine->submit({request(random_keys(10, random), 30), request(random_keys(1500, random), 1)});
    size_t streamed = 0;
    for (Event event; event.choice == 0 || event.stats.generated == 0;
         event = ticket.next(std::chrono::minutes(5)).value()) {
        streamed = std::max(streamed, event.stats.generated);
    }
    EXPECT_GE(streamed, 8);
}

FOR_EACH_KIND_OF_MODEL(Engines);

class OneEngine : public Engines {};

TEST_P(OneEngine, RefusesWhatItCannotRunAndIsUnharmed) {
    start(1 << 20, 3);
    EXPECT_THROW(engine->submit({request({}, 1)}), std::invalid_argument);
    EXPECT_THROW(engine->submit({request({5, 1 << 30}, 1)}), std::invalid_argument);
    EXPECT_THROW(engine->submit({request(Keys(2048, 5), 1)}), PromptTooLong);
    EXPECT_THROW(engine->submit(std::vector(4, request({5}, 1))), Unavailable);
    EXPECT_EQ(alone(request(Keys(2045, 5), 100)).tokens.size(), 3) << "the answer ends where the context does";
    EXPECT_EQ(alone(request({5}, 0)).tokens.size(), 0);
}

TEST_P(OneEngine, ScopesShareNothing) {
    start();
    Request asked = request(random_keys(100, random), 1);
    for (const auto& [scope, computed] : {std::pair("a", 100), {"b", 100}, {"a", 1}}) {
        asked.prompt.scope = scope;
        EXPECT_EQ(collect(engine->submit({asked})).front().stats.computed, computed);
    }
}

INSTANTIATE_TEST_SUITE_P(, OneEngine, testing::Values("qwen35"));

TEST(StopScanner, HoldsBackWhatMayBecomeAStopStringOrACharacter) {
    StopScanner scanner({"", "END", "N"});
    EXPECT_FALSE(scanner.append("caf\xC3", false));
    EXPECT_EQ(scanner.settled_bytes(), 3);
    EXPECT_FALSE(scanner.append("\xA9 E", false));
    EXPECT_EQ(scanner.settled_bytes(), 6);
    EXPECT_FALSE(scanner.append("x E", false));
    EXPECT_EQ(scanner.settled_bytes(), 9);
    EXPECT_EQ(scanner.append("ND!", false), "END");
    EXPECT_EQ(scanner.settled_bytes(), 9);

    StopScanner at_the_end({"END"});
    EXPECT_FALSE(at_the_end.append("an E", true));
    EXPECT_EQ(at_the_end.settled_bytes(), 4);
}

}  // namespace
}  // namespace reprise::test
