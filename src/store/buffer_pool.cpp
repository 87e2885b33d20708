#include "store/buffer_pool.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace reprise::store {

// Invariant: used + spare_bytes <= limit.
struct BufferPool::State {
    // Linux gives a process about 65,000 mappings in all, so in a large pool the smaller buffers come from the heap.
    explicit State(size_t bytes)
        : limit(bytes), smallest_mapped(std::clamp<size_t>(limit / 16384, size_t{32} << 10, size_t{8} << 20)) {}

    void keep(Pages pages) {
        if (pages.size() < smallest_mapped) return;
        spare_bytes += pages.size();
        spares.emplace(pages.size(), std::move(pages));
    }

    Pages take(std::multimap<size_t, Pages>::iterator spare, size_t size) {
        Pages rest = std::move(spares.extract(spare).mapped());
        spare_bytes -= rest.size();
        Pages taken = rest.split_off(size);
        keep(std::move(rest));
        return taken;
    }

    void shrink_spares() {
        while (used + spare_bytes > limit)
            take(spares.begin(), std::min(spares.begin()->first, whole_pages(used + spare_bytes - limit)));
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
    size_t fresh_bytes = 0;
    size_t freed_in_heap = 0;  // since it was last trimmed
    std::multimap<size_t, Pages> spares;
};

// What a Blob's owner points to. It is either mapped or in the heap.
struct BufferPool::Buffer {
    explicit Buffer(std::shared_ptr<State> from) : pool(std::move(from)) {}
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() {
        heap.reset();
        const std::scoped_lock lock(pool->mutex);
        pool->used -= charge;
        pool->note_freed_in_heap(charge - pages.size());
        pool->keep(std::move(pages));
    }

    std::shared_ptr<State> pool;
    size_t charge = 0;
    Pages pages;
    std::unique_ptr<std::byte[]> heap;
};

BufferPool::BufferPool(size_t limit) : state_(std::make_shared<State>(limit)) {}

std::optional<Blob> BufferPool::allocate(size_t size, size_t overhead) {
    State& state = *state_;
    const bool is_mapped = size >= state.smallest_mapped;
    const size_t footprint = is_mapped ? whole_pages(size) : std::max(size, alignof(std::max_align_t));
    auto buffer = std::make_shared<Buffer>(state_);
    const std::scoped_lock lock(state.mutex);
    if (footprint + overhead > state.limit - state.used) return std::nullopt;
    buffer->charge = footprint + overhead;
    state.used += buffer->charge;
    if (const auto spare = state.spares.lower_bound(footprint); is_mapped && spare != state.spares.end())
        buffer->pages = state.take(spare, footprint);
    state.shrink_spares();

    if (!is_mapped) {
        buffer->heap = std::make_unique_for_overwrite<std::byte[]>(footprint);
    } else if (buffer->pages.size() == 0) {
        buffer->pages = Pages(footprint);
        if (buffer->pages.size() == 0) return std::nullopt;
        state.fresh_bytes += footprint;
    }
    return Blob{{buffer, is_mapped ? buffer->pages.bytes().data() : buffer->heap.get()}, size};
}

void BufferPool::add_spare(Pages pages) {
    const std::scoped_lock lock(state_->mutex);
    state_->keep(std::move(pages));
    state_->shrink_spares();
}

size_t BufferPool::spares(size_t size) const {
    const std::scoped_lock lock(state_->mutex);
    size_t count = 0;
    for (auto spare = state_->spares.lower_bound(size); spare != state_->spares.end(); ++spare)
        count += spare->first / whole_pages(std::max<size_t>(size, 1));
    return count;
}

BufferPool::Usage BufferPool::usage() const {
    const std::scoped_lock lock(state_->mutex);
    return {state_->used, state_->spare_bytes, state_->fresh_bytes};
}

size_t BufferPool::limit() const { return state_->limit; }

}  // namespace reprise::store
