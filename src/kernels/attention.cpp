// FLASH_ATTN_EXT: shares tiles of queries among threads, or, when a batch has only a few, their segments of keys.
#include <algorithm>
#include <limits>
#include <vector>

#include "kernels/attention_kernel.h"
#include "kernels/key_segments.h"
#include "kernels/operator.h"

namespace reprise::kernels {
namespace {

// Worker 0 makes the plan; the others reach it through a pointer in shared memory.
class Plan {
public:
    void make(const ggml_tensor& op, int threads) {
        constexpr int64_t kMostQueries = 256;  // in a tile; each tile widens all its keys again
        constexpr int64_t kFewestQueries = 24;
        constexpr int64_t kMostPartialFloats = 16 << 20;
        op_ = &op;
        const ggml_tensor& queries = *op.src[0];
        segments_.resize(std::max<size_t>(segments_.size(), queries.ne[3]));
        most_segments_ = 0;
        for (int64_t slice = 0; slice < queries.ne[3]; ++slice) {
            find_segments(op, slice, segments_[slice]);
            most_segments_ = std::max(most_segments_, std::ssize(segments_[slice]));
        }

        const int64_t tokens = queries.ne[1];
        const int64_t rows = tokens * (queries.ne[2] / op.src[1]->ne[2]);
        token_parts_ = std::min(tokens, ceil_div(rows, kMostQueries));
        partial_floats_ = Partial::floats(tile(0));
        const int64_t floats = tiles() * most_segments_ * partial_floats_;
        by_segment_ = token_parts_ == 1 && most_segments_ > 1 && floats <= kMostPartialFloats;
        if (by_segment_) {
            partials_ = partial_memory_.reserve(floats);
        } else {
            const int64_t to_fill_threads =
                std::min(ceil_div(int64_t{2} * threads, tiles() / token_parts_), rows / kFewestQueries);
            token_parts_ = std::min(tokens, std::max(token_parts_, to_fill_threads));
        }
    }

    int64_t jobs() const { return tiles() * (by_segment_ ? most_segments_ : 1); }

    void run(int64_t job) const {
        thread_local Scratch<float> query_memory;
        const int64_t index = by_segment_ ? job / most_segments_ : job;
        const QueryTile queries = tile(index);
        const std::vector<Segment>& segments = segments_[queries.slice];
        float* loaded = query_memory.reserve(queries.queries() * op_->src[0]->ne[0]);
        kernel().load_queries(queries, loaded);
        if (by_segment_) {
            const int64_t segment = job % most_segments_;
            if (segment < std::ssize(segments))
                kernel().attend(queries, loaded, segments[segment], stored(index, segment));
            return;
        }
        thread_local Scratch<float> next_memory;
        const Partial next(next_memory.reserve(Partial::floats(queries)), queries);
        combine(queries, [&](int64_t segment) {
            kernel().attend(queries, loaded, segments[segment], next);
            return next;
        });
    }

    void finish(const Worker& worker) const {
        if (!by_segment_) return;
        worker.barrier();
        for (int64_t index = worker.index(); index < tiles(); index += worker.count()) {
            combine(tile(index), [&](int64_t segment) { return stored(index, segment); });
        }
    }

private:
    static const AttentionKernel& kernel() { return attention_kernel(); }

    int64_t tiles() const { return token_parts_ * op_->src[1]->ne[2] * op_->src[0]->ne[3]; }

    // Later tokens see more keys, so they alternate with earlier ones, and any run of tiles is about as much work as
    // another. The first is the last, which is never smaller than the others.
    QueryTile tile(int64_t index) const {
        const int64_t key_heads = op_->src[1]->ne[2];
        const int64_t turn = index % token_parts_;
        const int64_t part = turn % 2 == 0 ? token_parts_ - 1 - turn / 2 : turn / 2;
        return {op_, index / token_parts_ / key_heads, index / token_parts_ % key_heads,
                split(op_->src[0]->ne[1], token_parts_, part)};
    }

    Partial stored(int64_t index, int64_t segment) const {
        return {partials_ + (index * most_segments_ + segment) * partial_floats_, tile(index)};
    }

    template <class PartialOf>
    void combine(const QueryTile& queries, const PartialOf& partial_of) const {
        thread_local Scratch<float> total_memory;
        const Partial total(total_memory.reserve(Partial::floats(queries)), queries);
        std::fill_n(total.peaks, queries.queries(), -std::numeric_limits<float>::infinity());
        for (int64_t segment = 0; segment < std::ssize(segments_[queries.slice]); ++segment) {
            kernel().merge(queries, partial_of(segment), total);
        }
        kernel().finish(queries, total);
    }

    const ggml_tensor* op_ = nullptr;
    std::vector<std::vector<Segment>> segments_;  // for each slice
    int64_t most_segments_ = 0;
    int64_t token_parts_ = 1;
    bool by_segment_ = false;
    int64_t partial_floats_ = 0;
    Scratch<float> partial_memory_;
    float* partials_ = nullptr;  // [tiles][most_segments_][partial_floats_]
};

bool accepts(const ggml_tensor& op) { return op.src[0]->type == GGML_TYPE_F32 && op.src[1]->ne[2] == op.src[2]->ne[2]; }

void run(ggml_tensor& op, const Worker& worker) {
    const Plan*& plan = *reinterpret_cast<const Plan**>(worker.shared());
    if (worker.index() == 0) {
        thread_local Plan own;
        own.make(op, worker.count());
        plan = &own;
    }
    worker.distribute([&] { return plan->jobs(); }, [&](int64_t job) { plan->run(job); });
    plan->finish(worker);
}

}  // namespace

constexpr Operator kAttention = {accepts, run, [](const ggml_tensor&) { return sizeof(const Plan*); }};

}  // namespace reprise::kernels
