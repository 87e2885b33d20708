// Puts the keys of an attention operator in the order of their text, and cuts them at fixed positions.
#pragma once

#include <ggml.h>

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/operator.h"

namespace reprise::kernels {

constexpr int64_t kSegmentKeys = 256;

// The keys of one sequence whose indices have the same quotient by kSegmentKeys; the remainder is a key's slot.
struct Segment {
    int64_t id = 0;                             // sorts segments by sequence, then by position
    Range slots;                                // all slots outside it are empty
    bool consecutive = true;                    // the slots are full and their mask columns ascend one by one
    std::array<int32_t, kSegmentKeys> columns;  // of the mask; -1 for an empty slot
    std::array<int32_t, kSegmentKeys> rows;     // of the keys and values
};

// The segments of slice `slice` of a FLASH_ATTN_EXT operator, in order. Reuses the memory of `segments`.
void find_segments(const ggml_tensor& op, int64_t slice, std::vector<Segment>& segments);

}  // namespace reprise::kernels
