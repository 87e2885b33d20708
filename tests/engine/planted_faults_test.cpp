// The checks would be worth little if they could not fail. Each fault here is one that another cache has had.
#include <llama-kv-cache-dsv4.h>

#include "engine/engine.h"
#include "engine/self_check.h"
#include "support/fake_model.h"
#include "support/files.h"
#include "support/tiny_model.h"

namespace reprise::test {
namespace {

using model::Sequence;

enum class Fault : uint8_t { none, snapshot_a_token_early, stale_window, lost_token_history };

class FaultyMemory final : public model::Memory {
public:
    static void plant(model::Model& model, Fault fault) {
        model.exchange_memory(std::make_unique<FaultyMemory>(model.exchange_memory(nullptr), fault, model.context()));
    }

    FaultyMemory(std::unique_ptr<Memory> real, Fault fault, const llama_context& context)
        : real_(std::move(real)), fault_(fault), context_(context) {}

    void set_taps(model::Sequence sequence, size_t length, std::span<const kernels::Tap> taps) override {
        if (fault_ != Fault::snapshot_a_token_early) return real_->set_taps(sequence, length, taps);
        std::vector<kernels::Tap> early(taps.begin(), taps.end());
        for (kernels::Tap& tap : early) tap.tokens = std::max(tap.tokens - 1, 1);
        real_->set_taps(sequence, length + 1, early);
    }

    bool can_rewind(Sequence sequence, size_t length) const override {
        return fault_ == Fault::stale_window || real_->can_rewind(sequence, length);
    }

    void restore(Sequence sequence, const model::SavedState& state, size_t same) override {
        real_->restore(sequence, state, same);
        if (fault_ != Fault::lost_token_history) return;
        const llama_kv_cache_iswa* raw = dynamic_cast<llama_kv_cache_dsv4&>(*llama_get_memory(&context_)).get_raw();
        for (const llama_kv_cache* cache : {raw->get_base(), raw->get_swa()}) {
            auto& cells = const_cast<llama_kv_cells&>(cache->get_cells(sequence));
            for (const auto& [position, cell] : cells.seq_pos_get(sequence)) cells.ext_set(cell, {});
        }
    }

    bool is_recognised() const override { return real_->is_recognised(); }
    size_t row_bytes() const override { return real_->row_bytes(); }
    bool needs_snapshots() const override { return real_->needs_snapshots(); }
    size_t snapshot_bytes(Sequence sequence) const override { return real_->snapshot_bytes(sequence); }
    bool holds_rows(Sequence sequence, size_t first) const override { return real_->holds_rows(sequence, first); }
    bool about_to_lose(size_t first, size_t length) const override { return real_->about_to_lose(first, length); }
    void copy_rows(Sequence sequence, size_t first, size_t count, std::span<std::byte> rows) override {
        real_->copy_rows(sequence, first, count, rows);
    }
    void copy_snapshot(Sequence sequence, std::span<std::byte> snapshot) override {
        real_->copy_snapshot(sequence, snapshot);
    }
    void rewind(Sequence sequence, size_t length) override { real_->rewind(sequence, length); }
    void clear(Sequence sequence) override { real_->clear(sequence); }

private:
    std::unique_ptr<Memory> real_;
    Fault fault_;
    const llama_context& context_;
};

common_params small_batches(const std::string& name) {
    common_params params = tiny_params(name);
    if (name == "deepseek41") params.model.path = "build/models/architectures/deepseek41-moe.gguf";
    params.n_parallel = 1;
    params.n_ubatch = 32;
    return params;
}

bool passes_self_check(const std::string& name, Fault fault) {
    common_params params = small_batches(name);
    model::Model model(params);
    FaultyMemory::plant(model, fault);
    const ScratchFolder folder;
    return std::ranges::all_of(engine::self_check(model, folder.path(), [](size_t, size_t) {}),
                               &engine::CheckResult::passed);
}

TEST(SelfCheck, CatchesEachPlantedFault) {
    for (const auto& [name, fault] : {std::pair("qwen35", Fault::snapshot_a_token_early),
                                      {"gemma4", Fault::stale_window},
                                      {"deepseek41", Fault::lost_token_history}}) {
        EXPECT_TRUE(passes_self_check(name, Fault::none)) << name;
        EXPECT_FALSE(passes_self_check(name, fault)) << name;
    }
}

// A device rounds, so its way with windows is held to exact logits here, on the CPU.
TEST(SelfCheck, PassesWithWindowsCachedAsSnapshots) {
    common_params params = small_batches("gemma4");
    model::Model model(params);
    model.exchange_memory(nullptr);
    model.exchange_memory(model::Memory::adapt(const_cast<llama_context&>(model.context()), model.positions(),
                                               model::Windows::as_snapshots));
    ASSERT_TRUE(model.memory().needs_snapshots());
    const ScratchFolder folder;
    for (const engine::CheckResult& result : engine::self_check(model, folder.path(), [](size_t, size_t) {}))
        EXPECT_TRUE(result.passed && result.identical) << result.name;
}

// As reported against other engines: twenty prompts, each a shared system prompt and a long string of sixteen symbols,
// sent twice and then with no cache. Returns how many gave other logits in some pass.
size_t engram_prompts_that_differ(Fault fault) {
    common_params params = small_batches("deepseek41");
    model::Model model(params);
    FaultyMemory::plant(model, fault);
    engine::Engine engine(model, {{size_t{1} << 30}});
    std::mt19937 random = seeded(1);
    Keys system(70);
    for (Key& key : system) key = 20 + static_cast<Key>(below(100, random));
    std::vector<Keys> prompts(20, system);
    for (Keys& keys : prompts)
        std::generate_n(std::back_inserter(keys), 64, [&] { return 3 + static_cast<Key>(below(16, random)); });

    std::vector<std::set<std::vector<float>>> logits(prompts.size());
    for (const int pass : {1, 2, 3}) {
        for (size_t i = 0; i < prompts.size(); ++i) {
            engine::Ticket ticket = engine.submit(
                {{.prompt = {Scope(), prompts[i]}, .max_tokens = 1, .use_cache = pass < 3, .keep_logits = true}});
            engine::Event event;
            while (!std::holds_alternative<engine::Token>(event.what))
                event = ticket.next(std::chrono::minutes(1)).value();
            EXPECT_EQ(event.stats.reused > system.size(), pass == 2);
            logits[i].insert(std::get<engine::Token>(event.what).logits);
        }
    }
    return std::ranges::count_if(logits, [](const auto& seen) { return seen.size() > 1; });
}

TEST(Engram, HexStringsAfterASharedSystemPromptAreTheSameInEveryPass) {
    EXPECT_EQ(engram_prompts_that_differ(Fault::none), 0);
}

TEST(Engram, TheyAreNotIfARestoreLeavesOutTheTokenHistory) {
    EXPECT_EQ(engram_prompts_that_differ(Fault::lost_token_history), 20);
}

}  // namespace
}  // namespace reprise::test
