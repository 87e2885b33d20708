// The arithmetic of attention, apart from how the work is shared among threads.
//
// Each query meets each segment of keys alone: scores summed in order of depth, one softmax over the segment, values
// summed in order of position. A masked key adds an exact zero. The segments' results are then merged in order, so it
// makes no difference which queries shared a tile or which thread took a segment.
#pragma once

#include <ggml.h>

#include <cstdint>

#include "kernels/key_segments.h"
#include "kernels/operator.h"

namespace reprise::kernels {

// Some tokens' queries, for all the heads that share one key head. Query q is token q / heads, head q % heads.
struct QueryTile {
    const ggml_tensor* op;
    int64_t slice;
    int64_t key_head;
    Range tokens;

    int64_t heads() const { return op->src[0]->ne[2] / op->src[1]->ne[2]; }
    int64_t queries() const { return tokens.size() * heads(); }
    int64_t token_of(int64_t query) const { return tokens.begin + query / heads(); }
    int64_t head_of(int64_t query) const { return key_head * heads() + query % heads(); }
};

// A tile's attention to some of its keys, before division by the total weight. A view of the caller's memory.
struct Partial {
    static constexpr int64_t kValueGrain = 64;

    Partial(float* memory, const QueryTile& tile)
        : stride(round_up(tile.op->ne[0], kValueGrain)),
          values(memory),
          peaks(values + tile.queries() * stride),
          weights(peaks + tile.queries()) {}

    static int64_t floats(const QueryTile& tile) {
        return round_up(tile.queries() * (round_up(tile.op->ne[0], kValueGrain) + 2), kValueGrain);
    }

    int64_t stride;
    float* values;   // [queries][stride], weighted
    float* peaks;    // [queries], the largest score; -infinity, and the rest unset, if no key was visible
    float* weights;  // [queries], the sum of exp(score - peak)
};

struct AttentionKernel {
    // Copies and scales the queries into [queries][depth].
    void (*load_queries)(const QueryTile& tile, float* queries);
    void (*attend)(const QueryTile& tile, const float* queries, const Segment& segment, const Partial& result);
    void (*merge)(const QueryTile& tile, const Partial& next, const Partial& total);
    // Adds the sinks, divides and writes the operator's output.
    void (*finish)(const QueryTile& tile, const Partial& total);
};

const AttentionKernel& attention_kernel();

}  // namespace reprise::kernels
