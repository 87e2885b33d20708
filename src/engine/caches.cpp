#include "engine/caches.h"

#include <log.h>

#include <algorithm>
#include <array>

namespace reprise::engine {
namespace {

double seconds_since(int64_t start) { return static_cast<double>(ggml_time_us() - start) / 1e6; }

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

cache::Costs Caches::costs() {
    constexpr double kTokensInAPass = 10;  // on a CPU, until a large batch has been timed
    // A full cache reuses the buffers of what it evicts.
    const bool is_warm = memory_.pool().spares(snapshot_bytes_) > 0 || memory_.used_bytes() > memory_.budget() / 4 * 3;
    return {token_seconds_.value_or(pass_seconds_ / kTokensInAPass), pass_seconds_,
            copy_seconds_ + (is_warm ? 0 : touch_seconds_), snapshots_split_batches_};
}

void Caches::note_batch(size_t keys, int64_t start) {
    const double seconds = seconds_since(start);
    constexpr size_t kLargeBatch = 64;
    if (keys == 1) smooth(pass_seconds_, seconds);
    if (keys < kLargeBatch) return;
    const double each = seconds / static_cast<double>(keys);
    smooth(token_seconds_ ? *token_seconds_ : token_seconds_.emplace(each), each);
}

bool Caches::wants_spare() {
    constexpr size_t kMostSpares = 48;  // enough for a long conversation that arrives whole
    const size_t spares = memory_.pool().spares(snapshot_bytes_);
    return snapshot_bytes_ > 0 && has_room_for_spares_ && spares < kMostSpares &&
           (spares + 1) * snapshot_bytes_ <= memory_.budget() / 8;
}

void Caches::add_spare() {
    const int64_t start = ggml_time_us();
    has_room_for_spares_ = memory_.pool().add_spare(snapshot_bytes_);
    if (has_room_for_spares_) touch_seconds_ = (touch_seconds_ + seconds_since(start)) / 2;
}

// The first copy is into fresh memory, and the second into the same again.
void Caches::measure(model::Model& model) {
    std::array<double, 2> passes = {};
    std::array<double, 2> copies = {};
    for (size_t index = 0; index < passes.size(); ++index) {
        const Key key = 0;
        int64_t start = ggml_time_us();
        model.prefill(0, index, {&key, 1}, false);
        passes[index] = seconds_since(start);
        start = ggml_time_us();
        if (auto state = memory_.reserve_snapshot(model.memory().snapshot_bytes(0), cache::Role::end, 1)) {
            model.memory().copy_snapshot(0, state->bytes());
        }
        copies[index] = seconds_since(start);
    }
    if (model.memory().is_recognised()) snapshot_bytes_ = model.memory().snapshot_bytes(0);
    model.memory().clear(0);
    pass_seconds_ = std::ranges::min(passes);
    copy_seconds_ = std::ranges::min(copies);
    touch_seconds_ = copies[0] - copy_seconds_;
}

}  // namespace reprise::engine
