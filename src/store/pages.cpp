#include "store/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace reprise::store {

size_t whole_pages(size_t bytes) {
    static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    return (bytes + page - 1) / page * page;
}

void touch(std::span<std::byte> bytes) {
    for (size_t offset = 0; offset < bytes.size(); offset += whole_pages(1)) bytes[offset] = {};
}

Pages::Pages(size_t size) {
    size = whole_pages(size);
    const size_t slack = size >= kHugePage ? kHugePage : 0;
    void* mapped = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return;
    bytes_ = {static_cast<std::byte*>(mapped), size + slack};
    if (slack == 0) return;
    // Huge pages cut the cost of the first touch several times over, but only in aligned ranges.
    split_off(-reinterpret_cast<uintptr_t>(mapped) % kHugePage);
    *this = split_off(size);
#ifdef MADV_HUGEPAGE
    madvise(bytes_.data(), size, MADV_HUGEPAGE);
#endif
}

Pages::~Pages() {
    if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

Pages Pages::touched(size_t size) {
    Pages pages(size);
    touch(pages.bytes());
    return pages;
}

Pages Pages::split_off(size_t size) {
    Pages first;
    first.bytes_ = bytes_.first(size);
    bytes_ = bytes_.subspan(size);
    return first;
}

}  // namespace reprise::store
