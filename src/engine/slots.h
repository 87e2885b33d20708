// The context's sequences, as working space. An idle slot keeps what it last computed until its cells are needed, which
// spares the next turn of that conversation a copy. Not thread-safe.
#pragma once

#include <optional>
#include <vector>

#include "model/memory.h"
#include "store/key.h"

namespace reprise::engine {

struct Slot {
    model::Sequence sequence = 0;
    bool busy = false;
    uint64_t last_used = 0;
    Scope scope;
    Keys resident;        // the keys whose state is in the sequence
    size_t reusable = 0;  // those after this were computed in other batches than a prompt with them would be
    // What /slots saves: the last request's prompt and answer, then the history as the next request should render it.
    std::vector<Keys> conversation;

    // How much of `keys` is resident.
    size_t shares(const Scope& with, KeySpan keys) const { return with == scope ? shared_length(resident, keys) : 0; }
};

class Slots {
public:
    Slots(model::Memory& memory, int count, size_t capacity);
    Slots(const Slots&) = delete;
    Slots& operator=(const Slots&) = delete;
    // Leaves the memory empty, as it must be found.
    ~Slots();

    std::vector<Slot>& all() { return slots_; }

    // The idle slot that suits `keys` best, or `wanted` if that is idle. Null if there is none.
    Slot* take(const Scope& scope, KeySpan keys, std::optional<int> wanted);
    void give_back(Slot& slot);
    void clear(Slot& slot);
    // Clears idle slots until the busy ones can hold `keys` between them.
    void make_room(size_t keys);

private:
    model::Memory& memory_;
    size_t capacity_;
    std::vector<Slot> slots_;
    uint64_t clock_ = 0;
};

}  // namespace reprise::engine
