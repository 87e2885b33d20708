// The cache's tiers for one model, and what computing and saving its state have been measured to cost.
#pragma once

#include <optional>

#include "cache/disk_tier.h"
#include "cache/placement.h"
#include "cache/prefix_cache.h"
#include "engine/encodings.h"
#include "engine/prompt.h"
#include "model/model.h"

namespace reprise::engine {

struct CacheOptions {
    size_t memory_budget = 0;
    std::optional<cache::DiskOptions> disk;
};

class Caches {
public:
    // Runs the model on a few tokens, to time a snapshot. `ready` is touched memory for the cache to start with.
    Caches(model::Model& model, const CacheOptions& options, store::Pages ready);

    cache::PrefixCache& memory() { return memory_; }
    Encodings& encodings() { return encodings_; }
    cache::DiskTier* disk() { return disk_ ? &*disk_ : nullptr; }

    // Call when a request has just resumed, after `reused` keys.
    cache::Holding holding(const Prompt& prompt, size_t reused, bool uses_cache);
    cache::TierUsage disk_usage() const { return disk_ ? disk_->usage() : cache::TierUsage(); }
    size_t batches() const { return batches_; }

    cache::Costs costs();
    // Call when a batch ends that began at `start`, by ggml_time_us().
    void note_batch(size_t keys, int64_t start);

    // As PrefixCache's, with the pages touched.
    std::optional<store::Blob> reserve_snapshot(size_t bytes, cache::Role role, size_t gap);

    // Touching pages is slow, so buffers are readied while idle.
    bool wants_spare();
    void add_spare();

private:
    size_t spare_bytes() const;
    void measure();

    model::Model& model_;
    cache::PrefixCache memory_;
    Encodings encodings_;
    std::optional<cache::DiskTier> disk_;
    size_t snapshot_bytes_ = 0;  // if they are all alike
    size_t largest_snapshot_ = 0;
    size_t batches_ = 0;
    bool is_short_of_memory_ = false;
    double copy_seconds_ = 0;
    double touch_seconds_ = 0;  // more, for a snapshot in fresh memory
    double pass_seconds_ = 0;
    std::optional<double> token_seconds_;
};

}  // namespace reprise::engine
