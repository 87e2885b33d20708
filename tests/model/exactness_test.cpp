// Full logits, bit for bit, however a prompt is cut into batches and wherever its state came from.
#include <cstring>
#include <map>

#include "support/fake_model.h"
#include "support/tiny_model.h"

namespace reprise::test {
namespace {

using Logits = std::vector<uint32_t>;  // their bits

class Exactness : public testing::TestWithParam<std::string> {
protected:
    ~Exactness() override { kernels::set_enabled(true); }

    Logits logits_of(model::Model& from, int output = 0) const {
        const std::span<const float> values = from.logits(output);
        EXPECT_TRUE(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }));
        Logits bits(values.size());
        std::memcpy(bits.data(), values.data(), values.size_bytes());
        return bits;
    }

    // Computes keys [first, end) of the prompt, and keeps their rows.
    void feed(model::Model& to, model::Sequence sequence, size_t first, size_t end, size_t chunk) {
        const size_t row = to.memory().row_bytes();
        rows.resize(prompt.size() * row);
        for (; first < end; first += chunk) {
            const size_t count = std::min(chunk, end - first);
            to.prefill(sequence, first, KeySpan(prompt).subspan(first, count), first + count == prompt.size());
            to.memory().copy_rows(sequence, first, count, std::span(rows).subspan(first * row, count * row));
        }
    }

    Logits in_chunks(model::Model& to, size_t chunk) {
        to.memory().clear(0);
        feed(to, 0, 0, prompt.size(), chunk);
        return logits_of(to);
    }

    Logits decoded_beside_a_neighbour() {
        constexpr size_t kSteps = 20;
        const Keys other = random_keys(100 + kSteps, random);
        for (const int sequence : {0, 1}) model.memory().clear(sequence);
        model.prefill(0, 0, KeySpan(other).first(100), false);
        feed(model, 1, 0, prompt.size() - kSteps, 512);
        for (size_t step = 0, index = prompt.size() - kSteps; step < kSteps; ++step, ++index) {
            model.decode(
                std::array{model::Step{0, 100 + step, other[100 + step]}, model::Step{1, index, prompt[index]}});
        }
        return logits_of(model, 1);
    }

    // Goes on to the end first, so that a window has left the branch far behind.
    Logits restored_at(size_t branch) {
        for (const int sequence : {0, 1, 2}) model.memory().clear(sequence);
        feed(model, 0, 0, branch, 512);
        std::vector<std::byte> snapshot(model.memory().snapshot_bytes(0));
        model.memory().copy_snapshot(0, snapshot);
        feed(model, 0, branch, prompt.size(), 100);
        model.memory().restore(
            2, {branch, {{0, branch, std::span(rows).first(branch * model.memory().row_bytes())}}, snapshot}, 0);
        model.memory().clear(0);
        feed(model, 2, branch, prompt.size(), 512);
        return logits_of(model);
    }

    std::vector<std::string> ways_that_differ() {
        const Logits whole = in_chunks(model, 512);
        std::map<std::string, Logits> ways = {{"decoded", decoded_beside_a_neighbour()}};
        for (const size_t chunk : {1, 7, 33, 200}) ways["chunks of " + std::to_string(chunk)] = in_chunks(model, chunk);
        for (const size_t branch : {1, 130, 389, 899})
            ways["restored at " + std::to_string(branch)] = restored_at(branch);
        for (const int threads : {1, 3}) {
            common_params other_params = tiny_params(GetParam(), threads);
            model::Model other(other_params);
            ways[std::to_string(threads) + " threads"] = in_chunks(other, 512);
        }
        std::vector<std::string> names;
        for (const auto& [name, logits] : ways) {
            if (logits != whole) names.push_back(name);
        }
        return names;
    }

    std::mt19937 random = seeded(1);
    Keys prompt = random_keys(900, random);
    common_params params = tiny_params(GetParam());
    model::Model model{params};
    std::vector<std::byte> rows;
};

TEST_P(Exactness, HoldsWithOurKernels) { EXPECT_EQ(ways_that_differ(), std::vector<std::string>()); }

TEST_P(Exactness, FailsWithStockKernels) {
    kernels::set_enabled(false);
    EXPECT_NE(ways_that_differ(), std::vector<std::string>());
}

// These fail if a new llama.cpp changes the classes or the graph that the adapter relies on.
TEST_P(Exactness, TheMemoryIsTakenApartAsExpected) {
    EXPECT_TRUE(model.memory().is_recognised());
    EXPECT_EQ(model.memory().needs_snapshots(), GetParam() == "qwen35" || GetParam() == "mamba");
    EXPECT_EQ(model.memory().row_bytes() > 0, GetParam() != "mamba");
    EXPECT_EQ(model.memory().about_to_lose(0, 128), GetParam() == "gemma4");
    EXPECT_EQ(model.has_taps(), GetParam() == "qwen35");
}

FOR_EACH_KIND_OF_MODEL(Exactness);

}  // namespace
}  // namespace reprise::test
