#include "engine/caches.h"

#include <log.h>

#include <algorithm>
#include <limits>

namespace reprise::engine {
namespace {

// Falls at once and rises slowly, since a slow batch is more often noise than news.
void smooth(double& estimate, double sample) { estimate = std::min(sample, 0.8 * estimate + 0.2 * sample); }

}  // namespace

Caches::Caches(model::Model& model, const CacheOptions& options)
    : memory_({model.memory().row_bytes(), model.memory().needs_snapshots()}, options.memory_budget),
      snapshots_split_batches_(!model.has_taps()) {
    if (options.disk)
        disk_.emplace(*options.disk, memory_, [](const std::string& message) { LOG_WRN("%s\n", message.c_str()); });
    if (model.memory().needs_snapshots()) measure(model);
}

cache::Costs Caches::costs() const {
    constexpr double kTokensInAPass = 10;  // on a CPU, until a large batch has been timed
    return {token_seconds_.value_or(pass_seconds_ / kTokensInAPass), pass_seconds_,
            copy_seconds_, snapshots_split_batches_};
}

void Caches::note_batch(size_t keys, double seconds) {
    constexpr size_t kLargeBatch = 64;
    if (keys == 1) smooth(pass_seconds_, seconds);
    if (keys < kLargeBatch) return;
    const double each = seconds / static_cast<double>(keys);
    smooth(token_seconds_ ? *token_seconds_ : token_seconds_.emplace(each), each);
}

// A snapshot is timed into fresh memory, which is what most get until the budget is full.
void Caches::measure(model::Model& model) {
    constexpr size_t kTries = 2;
    pass_seconds_ = copy_seconds_ = std::numeric_limits<double>::max();
    std::vector<store::Blob> held;
    for (size_t index = 0; index < kTries; ++index) {
        const Key key = 0;
        const int64_t start = ggml_time_us();
        model.prefill(0, index, {&key, 1}, false);
        const int64_t computed = ggml_time_us();
        if (auto state = memory_.reserve_snapshot(model.memory().snapshot_bytes(0), cache::Role::end, 1)) {
            model.memory().copy_snapshot(0, held.emplace_back(*state).bytes());
        }
        pass_seconds_ = std::min(pass_seconds_, static_cast<double>(computed - start) / 1e6);
        copy_seconds_ = std::min(copy_seconds_, static_cast<double>(ggml_time_us() - computed) / 1e6);
    }
    model.memory().clear(0);
}

}  // namespace reprise::engine
