#include "engine/caches.h"

#include <log.h>

#include <algorithm>
#include <limits>

namespace reprise::engine {
namespace {

double seconds_since(int64_t start) { return static_cast<double>(ggml_time_us() - start) / 1e6; }

// Falls at once and rises slowly, since a slow batch is more often noise than news.
void smooth(double& estimate, double sample) { estimate = std::min(sample, 0.8 * estimate + 0.2 * sample); }

}  // namespace

Caches::Caches(model::Model& model, const CacheOptions& options, store::Pages ready)
    : model_(model),
      memory_({model.memory().row_bytes(), model.memory().needs_snapshots()}, options.memory_budget),
      encodings_(memory_, model.input_width()) {
    if (options.disk)
        disk_.emplace(*options.disk, memory_, [](const std::string& message) { LOG_WRN("%s\n", message.c_str()); });
    if (model.memory().needs_snapshots()) measure();
    memory_.pool().add_spare(std::move(ready));
}

cache::Holding Caches::holding(const Prompt& prompt, size_t reused, bool uses_cache) {
    const cache::Match in_memory = memory_.match(prompt.scope, KeySpan(prompt.keys).first(prompt.keys.size() - 1));
    const cache::Match on_disk = disk_ && uses_cache ? disk_->found() : cache::Match();
    cache::Holding holding = {.rows = std::max(in_memory.shared, on_disk.shared),
                              .on_disk = on_disk.resume,
                              .evicted_snapshot = in_memory.lost,
                              .chunk = model_.chunk(),
                              .row_bytes = memory_.shape().row_bytes,
                              .snapshot_bytes = largest_snapshot_,
                              .memory = memory_.usage(),
                              .disk = disk_usage()};
    // With no costs, so that it is the most that any run would take.
    if (memory_.shape().needs_snapshots) {
        const cache::Prefill prefill = {reused, prompt.keys.size(), prompt.message_starts, prompt.likely_branches};
        holding.new_snapshots = cache::place_snapshots(prefill, {}).size();
    }
    return holding;
}

cache::Costs Caches::costs() {
    constexpr double kTokensInAPass = 10;  // on a CPU, until a large batch has been timed
    constexpr size_t kSnapshotsInABatch = 12;
    // A full cache reuses the buffers of what it evicts.
    const bool is_warm =
        memory_.pool().spares(snapshot_bytes_) >= kSnapshotsInABatch || memory_.used_bytes() > memory_.budget() / 4 * 3;
    return {.token = token_seconds_.value_or(pass_seconds_ / kTokensInAPass),
            .pass = pass_seconds_,
            .snapshot = copy_seconds_ + (is_warm ? 0 : touch_seconds_),
            .splits = !model_.has_taps(),
            .on_device = model_.uses_devices()};
}

void Caches::note_batch(size_t keys, int64_t start) {
    const double seconds = seconds_since(start);
    constexpr size_t kLargeBatch = 64;
    ++batches_;
    if (keys == 1 && !model_.uses_devices()) pass_seconds_ = std::min(pass_seconds_, seconds);
    if (keys < kLargeBatch) return;
    const double each = seconds / static_cast<double>(keys);
    smooth(token_seconds_ ? *token_seconds_ : token_seconds_.emplace(each), each);
}

std::optional<store::Blob> Caches::reserve_snapshot(size_t bytes, cache::Role role, size_t gap) {
    largest_snapshot_ = std::max(largest_snapshot_, bytes);
    const size_t fresh = memory_.pool().usage().fresh;
    std::optional<store::Blob> state = memory_.reserve_snapshot(bytes, role, gap);
    if (!state || bytes < store::kHugePage || memory_.pool().usage().fresh == fresh) return state;
    const int64_t start = ggml_time_us();
    model_.in_parallel([&](size_t index, size_t count) {
        for (size_t at = index * store::kHugePage; at < bytes; at += count * store::kHugePage)
            store::touch(state->bytes().subspan(at, std::min(store::kHugePage, bytes - at)));
    });
    touch_seconds_ = touch_seconds_ > 0 ? (touch_seconds_ + seconds_since(start)) / 2 : seconds_since(start);
    return state;
}

bool Caches::wants_spare() {
    // Enough for a long conversation that arrives whole.
    const size_t conversation = 48 * snapshot_bytes_ + 16384 * memory_.shape().row_bytes;
    const store::BufferPool::Usage usage = memory_.pool().usage();
    const size_t wanted = std::min({conversation, memory_.budget() / 8, memory_.budget() - usage.used});
    return !is_short_of_memory_ && usage.spare + spare_bytes() <= wanted;
}

void Caches::add_spare() {
    const size_t before = memory_.pool().usage().spare;
    memory_.pool().add_spare(store::Pages::touched(spare_bytes()));
    is_short_of_memory_ = memory_.pool().usage().spare <= before;
}

// A request may have to wait for one, and what is cut from it should leave little over.
size_t Caches::spare_bytes() const {
    constexpr size_t kLeast = size_t{16} << 20;
    const size_t snapshot = store::whole_pages(std::max<size_t>(snapshot_bytes_, 1));
    return (kLeast + snapshot - 1) / snapshot * snapshot;
}

// The least of several tries, since a busy machine can make any one of them many times too long.
void Caches::measure() {
    constexpr size_t kMostTries = 16;
    constexpr double kEnoughSeconds = 0.04;
    pass_seconds_ = copy_seconds_ = std::numeric_limits<double>::infinity();
    for (size_t index = 0;
         index < 2 || (index < kMostTries && pass_seconds_ * static_cast<double>(index) < kEnoughSeconds); ++index) {
        const Key key = 0;
        int64_t start = ggml_time_us();
        model_.prefill(0, index, {&key, 1}, false);
        model_.wait();
        pass_seconds_ = std::min(pass_seconds_, seconds_since(start));
        const auto state = reserve_snapshot(model_.memory().snapshot_bytes(0), cache::Role::end, 1);
        start = ggml_time_us();
        if (state) model_.memory().copy_snapshot(0, state->bytes());
        copy_seconds_ = std::min(copy_seconds_, seconds_since(start));
    }
    if (model_.memory().is_recognised()) snapshot_bytes_ = model_.memory().snapshot_bytes(0);
    model_.memory().clear(0);
}

}  // namespace reprise::engine
