// Memory for the cache, within a hard limit that is checked before anything is allocated.
//
// Large buffers are mapped one by one, so that freeing them returns real memory, and are kept for reuse while the
// limit allows, since a fresh page costs several times a copy. Thread-safe. Buffers may outlive the pool.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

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

    // Adds a spare for buffers of this size, with its pages touched, if that needs no other to go.
    bool add_spare(size_t size);
    // How many buffers of this size could be had without a fresh page. Small ones are not counted.
    size_t spares(size_t size) const;

    size_t limit() const;
    size_t used() const;  // by live buffers; spares fill at most the rest

private:
    struct State;
    std::shared_ptr<State> state_;
};

}  // namespace reprise::store
