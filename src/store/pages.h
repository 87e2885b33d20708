// Memory mapped straight from the system, and so really returned to it when it is freed.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

namespace reprise::store {

constexpr size_t kHugePage = size_t{2} << 20;

size_t whole_pages(size_t bytes);

// Has the system back these bytes with memory, and may overwrite them. In a virtual machine that can cost twenty
// times a copy into them, so it is worth doing early, or on several threads.
void touch(std::span<std::byte> bytes);

class Pages {
public:
    Pages() = default;
    // Rounded up to whole pages. Empty if the system refuses.
    explicit Pages(size_t size);
    Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    Pages& operator=(Pages&& other) noexcept {
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~Pages();

    static Pages touched(size_t size);

    std::span<std::byte> bytes() const { return bytes_; }
    size_t size() const { return bytes_.size(); }
    // Gives up its first `size` bytes, which are whole pages.
    Pages split_off(size_t size);

private:
    std::span<std::byte> bytes_;
};

}  // namespace reprise::store
