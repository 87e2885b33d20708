// Where to take snapshots, for models whose state cannot be rewound. Pure functions.
//
// "Waste" is what a later prompt computes beyond the keys that it does not share: the distance from the point where it
// branches off back to the last snapshot.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cache/prefix_tree.h"

namespace reprise::cache {

// The most waste at a message boundary, at the end of a prompt or an answer, and at a known branch point.
constexpr size_t kNearEnough = 8;
// The keys at a chat prompt's end that open the answer, which a template may render otherwise once that is history.
constexpr size_t kAnswerHeader = 16;

// Measured, in seconds.
struct Costs {
    double token = 0;        // one more token in a large batch
    double pass = 0;         // a batch of one token
    double snapshot = 0;     // copying one out
    bool splits = false;     // whether a snapshot must also end a batch
    bool on_device = false;  // where one costs as much as hundreds of tokens
};

struct Placement {
    size_t position;
    Role role;

    bool operator==(const Placement&) const = default;
};

struct Prefill {
    size_t begin = 0;  // where it resumed
    size_t end = 0;    // the length of the prompt
    std::span<const size_t> message_starts;
    std::span<const size_t> branches;  // where other prompts are known to leave this one
};

// The most waste allowed anywhere else, for a branch that far from the end.
size_t allowed_waste(size_t distance_to_end);

// The snapshots to take in (begin, end), in ascending order. Fillers are spread out as far as keeps their cost to a few
// percent of the prefill. The others are taken whatever they cost, except that a device gets only those at turns and
// branches, and as many boundaries as those few percent pay for.
std::vector<Placement> place_snapshots(const Prefill& prefill, const Costs& costs);

// An answer's end is not known in advance, so it gets a filler at this interval and sheds them as they fall behind.
size_t answer_interval(const Costs& costs);
// Removes from `fillers`, which ascend, those that an answer now ending at the last no longer needs, and returns them.
std::vector<size_t> shed_fillers(std::vector<size_t>& fillers);

}  // namespace reprise::cache
