#include "kernels/key_segments.h"

#include <algorithm>
#include <unordered_map>

#include "kernels/annotations.h"

namespace reprise::kernels {
namespace {

// A run of key rows with one origin. DeepSeek V4 joins its window and its compressed keys into one tensor.
struct Source {
    int64_t end;
    const KeyOrder* order;  // null where rows are already in the order of the text
};

void find_sources(const ggml_tensor& keys, int64_t first_row, int64_t rows, std::vector<Source>& sources) {
    const ggml_tensor& owner = owner_of(keys);
    if (owner.op == GGML_OP_CONCAT && owner.op_params[0] == 2) {
        find_sources(*owner.src[0], first_row, owner.src[0]->ne[2], sources);
        find_sources(*owner.src[1], sources.back().end, owner.src[1]->ne[2], sources);
    } else if (owner.op == GGML_OP_CPY || owner.op == GGML_OP_REPEAT ||
               (owner.op == GGML_OP_CONCAT && owner.op_params[0] == 3)) {
        // A cast, or the same keys again for each token.
        find_sources(*owner.src[0], first_row, rows, sources);
    } else {
        sources.push_back({first_row + rows, key_order_of(keys)});
    }
}

Segment& start_segment(std::vector<Segment>& segments, int64_t id, int64_t slot) {
    Segment& segment = segments.emplace_back();
    segment.id = id;
    segment.slots = {slot, slot};
    segment.columns.fill(-1);
    return segment;
}

void add_key(Segment& segment, int64_t slot, int32_t column, int32_t row) {
    GGML_ASSERT(segment.columns[slot] < 0 && "two keys of a sequence have one index");
    segment.consecutive &=
        slot == segment.slots.end && (segment.slots.empty() || segment.columns[slot - 1] == column - 1);
    segment.slots = {std::min(segment.slots.begin, slot), std::max(segment.slots.end, slot + 1)};
    segment.columns[slot] = column;
    segment.rows[slot] = row;
}

}  // namespace

void find_segments(const ggml_tensor& op, int64_t slice, std::vector<Segment>& segments) {
    const ggml_tensor& keys = *op.src[1];
    const ggml_tensor* row_list = op.src[5];
    const int32_t* rows = row_list != nullptr ? row_of<const int32_t>(*row_list, slice) : nullptr;
    const int64_t columns = row_list != nullptr ? row_list->ne[0] : keys.ne[1];
    std::vector<Source> sources;
    find_sources(keys, 0, keys.ne[1], sources);

    segments.clear();
    std::unordered_map<int64_t, size_t> index_of;
    Segment* segment = nullptr;
    for (int32_t column = 0; column < columns; ++column) {
        const int32_t row = rows != nullptr ? rows[column] : column;
        if (row < 0) continue;
        int64_t source = 0;
        while (row >= sources[source].end) ++source;
        const auto cell = static_cast<int32_t>(row - (source > 0 ? sources[source - 1].end : 0));
        const KeyPlace place =
            sources[source].order != nullptr ? sources[source].order->place_of(cell) : KeyPlace{0, cell};
        if (place.sequence < 0) continue;

        const int64_t id = source << 48 | int64_t{place.sequence} << 32 | place.index / kSegmentKeys;
        const int64_t slot = place.index % kSegmentKeys;
        if (segment == nullptr || segment->id != id) {
            const auto [entry, is_new] = index_of.try_emplace(id, segments.size());
            segment = is_new ? &start_segment(segments, id, slot) : &segments[entry->second];
        }
        add_key(*segment, slot, column, row);
    }
    if (!std::ranges::is_sorted(segments, {}, &Segment::id)) std::ranges::sort(segments, {}, &Segment::id);
}

}  // namespace reprise::kernels
