#include "engine/slots.h"

#include <utility>

namespace reprise::engine {

Slots::Slots(model::Memory& memory, int count, size_t capacity) : memory_(memory), capacity_(capacity), slots_(count) {
    for (int sequence = 0; sequence < count; ++sequence) slots_[sequence].sequence = sequence;
}

Slots::~Slots() {
    for (Slot& slot : slots_) clear(slot);
}

Slot* Slots::take(const Scope& scope, KeySpan keys, std::optional<int> wanted) {
    // A side request that shares only a system prompt should not push a long conversation out.
    const auto merit = [&](const Slot& slot) {
        const size_t shared = slot.shares(scope, keys);
        return std::pair(2 * shared >= slot.resident.size() ? shared : 0, clock_ - slot.last_used);
    };
    Slot* best = nullptr;
    for (Slot& slot : slots_) {
        if (slot.busy || slot.sequence != wanted.value_or(slot.sequence)) continue;
        if (best == nullptr || merit(slot) > merit(*best)) best = &slot;
    }
    if (best != nullptr) best->busy = true;
    return best;
}

void Slots::give_back(Slot& slot) {
    slot.busy = false;
    slot.last_used = ++clock_;
}

void Slots::clear(Slot& slot) {
    memory_.clear(slot.sequence);
    slot.resident.clear();
}

void Slots::make_room(size_t keys) {
    while (true) {
        size_t held = keys;
        Slot* oldest = nullptr;
        for (Slot& slot : slots_) {
            if (slot.busy || slot.resident.empty()) continue;
            held += slot.resident.size();
            if (oldest == nullptr || slot.last_used < oldest->last_used) oldest = &slot;
        }
        if (held <= capacity_ || oldest == nullptr) return;
        clear(*oldest);
    }
}

}  // namespace reprise::engine
