// How large a budget would have kept something that was evicted.
#pragma once

#include <optional>

#include "explain/diagnosis.h"

namespace reprise::explain {

// The most bytes that a request adds to a cache with room to spare: for its prompt, and for its answer, which may be
// computed a second time in another rendering.
size_t demand_of_prompt(const Sent& sent);
size_t demand_of_answer(const Sent& sent, size_t generated);

// Of the first `keys` of a conversation, and the few snapshots that it needs.
size_t bytes_to_keep(size_t keys, const cache::Holding& holding);

// For the first `keys` of `was`. Nothing if neither tier has been short of room since.
std::optional<Budget> budget_to_keep(const Sent& was, const Sent& now, size_t keys);
// With room for the budget's own bookkeeping.
size_t mebibytes_for(size_t bytes);

}  // namespace reprise::explain
