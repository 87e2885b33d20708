#include "store/buffer_pool.h"

#include <sys/mman.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>

namespace reprise::store {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// Linux gives a process about 65,000 mappings in all, so in a large pool the smaller buffers come from the heap.
size_t smallest_mapped_in(size_t limit) { return std::clamp<size_t>(limit / 16384, size_t{32} << 10, size_t{8} << 20); }

size_t footprint_of(size_t size, size_t smallest_mapped) {
    static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    const size_t grain = size < smallest_mapped ? alignof(std::max_align_t) : page;
    return std::max(grain, (size + grain - 1) / grain * grain);
}

std::byte* map(size_t size) {
    const size_t slack = size >= kHugePage ? kHugePage : 0;
    void* mapped = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    auto* data = static_cast<std::byte*>(mapped);
    if (slack == 0) return data;
    // Huge pages cut the cost of the first touch several times over, but only in aligned ranges.
    const size_t lead = -reinterpret_cast<uintptr_t>(data) % kHugePage;
    if (lead > 0) munmap(data, lead);
    munmap(data + lead + size, slack - lead);
#ifdef MADV_HUGEPAGE
    madvise(data + lead, size, MADV_HUGEPAGE);
#endif
    return data + lead;
}

}  // namespace

// Invariant: used + spare_bytes <= limit.
struct BufferPool::State {
    explicit State(size_t bytes) : limit(bytes), smallest_mapped(smallest_mapped_in(bytes)) {}
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() { shrink_spares(0); }

    void shrink_spares(size_t room) {
        while (spare_bytes > room) {
            const auto smallest = spares.begin();
            munmap(smallest->second, smallest->first);
            spare_bytes -= smallest->first;
            spares.erase(smallest);
        }
    }

    std::byte* take(size_t footprint, size_t charge) {
        const std::scoped_lock lock(mutex);
        if (charge > limit - used) return nullptr;
        std::byte* data = nullptr;
        if (const auto spare = spares.find(footprint); spare != spares.end()) {
            data = spares.extract(spare).mapped();
            spare_bytes -= footprint;
        }
        shrink_spares(limit - used - charge);
        if (data == nullptr)
            data = footprint < smallest_mapped ? static_cast<std::byte*>(std::malloc(footprint)) : map(footprint);
        if (data != nullptr) used += charge;
        return data;
    }

    void give_back(std::byte* data, size_t footprint, size_t charge) {
        const std::scoped_lock lock(mutex);
        used -= charge;
        const bool is_mapped = footprint >= smallest_mapped;
        if (is_mapped) {
            spares.emplace(footprint, data);
            spare_bytes += footprint;
        } else {
            std::free(data);
        }
        note_freed_in_heap(is_mapped ? charge - footprint : charge);
    }

    // The heap keeps the pages of what is freed, while the room that it made may go to mapped buffers.
    void note_freed_in_heap(size_t bytes) {
        freed_in_heap += bytes;
        if (freed_in_heap < std::max(limit / 64, size_t{1} << 20)) return;
        freed_in_heap = 0;
#ifdef __GLIBC__
        malloc_trim(0);
#endif
    }

    const size_t limit;
    const size_t smallest_mapped;
    std::mutex mutex;
    size_t used = 0;
    size_t spare_bytes = 0;
    size_t freed_in_heap = 0;  // since it was last trimmed
    std::multimap<size_t, std::byte*> spares;
};

BufferPool::BufferPool(size_t limit) : state_(std::make_shared<State>(limit)) {}

std::optional<Blob> BufferPool::allocate(size_t size, size_t overhead) {
    const size_t footprint = footprint_of(size, state_->smallest_mapped);
    const size_t charge = footprint + overhead;
    std::byte* data = state_->take(footprint, charge);
    if (data == nullptr) return std::nullopt;
    return Blob{
        {data, [state = state_, footprint, charge](std::byte* freed) { state->give_back(freed, footprint, charge); }},
        size};
}

bool BufferPool::add_spare(size_t size) {
    const size_t footprint = footprint_of(size, state_->smallest_mapped);
    const std::scoped_lock lock(state_->mutex);
    if (footprint < state_->smallest_mapped || footprint > state_->limit - state_->used - state_->spare_bytes)
        return false;
    std::byte* data = map(footprint);
    if (data == nullptr) return false;
    for (size_t offset = 0; offset < footprint; offset += 4096) data[offset] = {};
    state_->spares.emplace(footprint, data);
    state_->spare_bytes += footprint;
    return true;
}

size_t BufferPool::spares(size_t size) const {
    const std::scoped_lock lock(state_->mutex);
    return state_->spares.count(footprint_of(size, state_->smallest_mapped));
}

size_t BufferPool::limit() const { return state_->limit; }

size_t BufferPool::used() const {
    const std::scoped_lock lock(state_->mutex);
    return state_->used;
}

}  // namespace reprise::store
