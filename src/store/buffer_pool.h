// Memory for the cache, within a hard limit that is checked before anything is allocated.
//
// Large buffers are mapped one by one, so that freeing them returns real memory, and are kept for reuse while the
// limit allows, since a fresh page costs several times a copy. Thread-safe. Buffers may outlive the pool.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "store/pages.h"

namespace reprise::store {

// Shared ownership of some bytes. Whoever allocates them fills them; they never change once they are shared.
struct Blob {
    std::shared_ptr<std::byte> data;
    size_t size = 0;

    std::span<std::byte> bytes() const { return {data.get(), size}; }
    // Keeps the whole buffer alive.
    Blob slice(size_t offset, size_t length) const { return {{data, data.get() + offset}, length}; }
};

// Refers to a Blob without holding its memory against the limit.
class WeakBlob {
public:
    explicit WeakBlob(const Blob& blob) : data_(blob.data), size_(blob.size) {}

    std::optional<Blob> lock() const {
        Blob blob = {data_.lock(), size_};
        return blob.data != nullptr || size_ == 0 ? std::optional(blob) : std::nullopt;
    }

private:
    std::weak_ptr<std::byte> data_;
    size_t size_;
};

class BufferPool {
public:
    explicit BufferPool(size_t limit);

    // Uninitialised bytes, or nothing if they do not fit. `overhead` is memory that the caller spends on the buffer's
    // behalf, and counts against the limit as long as the buffer lives.
    std::optional<Blob> allocate(size_t size, size_t overhead);

    // Takes as much of the pages as the limit allows, to cut later buffers from. They should have been touched.
    void add_spare(Pages pages);
    // How many buffers of this size could be had without a fresh page. Small ones are not counted.
    size_t spares(size_t size) const;

    struct Usage {
        size_t used = 0;   // by live buffers
        size_t spare = 0;  // at most the rest of the limit
        size_t fresh = 0;  // mapped for buffers so far, for want of a spare
    };
    Usage usage() const;
    size_t limit() const;

private:
    struct State;
    struct Buffer;
    std::shared_ptr<State> state_;
};

}  // namespace reprise::store
