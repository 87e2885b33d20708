#include <gtest/gtest.h>

#include "store/available_memory.h"
#include "store/buffer_pool.h"
#include "support/files.h"

namespace reprise::test {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

TEST(BufferPool, RefusesWhatWouldPassTheLimitUntilTheLastSliceGoes) {
    store::BufferPool pool(4 * kMiB);
    std::optional<store::Blob> slice = pool.allocate(3 * kMiB, 0)->slice(10, 10);
    EXPECT_FALSE(pool.allocate(2 * kMiB, 0));
    EXPECT_FALSE(pool.allocate(kMiB, 1)) << "overhead counts too";
    const store::WeakBlob weak(*slice);
    slice.reset();
    EXPECT_FALSE(weak.lock());
    EXPECT_TRUE(pool.allocate(4 * kMiB, 0));
    EXPECT_EQ(pool.usage().used, 0);
}

TEST(BufferPool, ReusesALargeBufferOfTheSameSize) {
    store::BufferPool pool(8 * kMiB);
    pool.allocate(3 * kMiB, 0)->bytes().back() = std::byte{7};
    EXPECT_EQ(pool.allocate(3 * kMiB, 0)->bytes().back(), std::byte{7}) << "fresh memory would be zero";
}

TEST(BufferPool, CutsBuffersFromSparesAndKeepsBothWithinTheLimit) {
    store::BufferPool pool(8 * kMiB);
    pool.add_spare(store::Pages::touched(20 * kMiB));
    EXPECT_EQ(pool.spares(3 * kMiB), 2);
    const std::optional<store::Blob> first = pool.allocate(3 * kMiB, 0);
    const std::optional<store::Blob> second = pool.allocate(kMiB, 2 * kMiB);
    EXPECT_EQ(second->data.get(), first->data.get() + first->size);
    EXPECT_EQ(pool.usage().spare, 2 * kMiB);
    EXPECT_EQ(pool.usage().fresh, 0);
}

TEST(AvailableMemory, IsTheLeastThatTheMachineAndEachEnclosingCgroupAllow) {
    const ScratchFolder root;
    write_file(root / "proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8192 kB\n");
    EXPECT_EQ(store::available_memory(root.path()), 8 * kMiB);

    write_file(root / "proc/self/cgroup", "0::/system/reprise\n");
    write_file(root / "sys/fs/cgroup/system/reprise/memory.max", "max\n");
    write_file(root / "sys/fs/cgroup/system/memory.max", "5000000\n");
    write_file(root / "sys/fs/cgroup/system/memory.stat", "anon 1000000\nfile 3000000\nanon_thp 5\n");
    EXPECT_EQ(store::available_memory(root.path()), 4'000'000);

    write_file(root / "proc/self/cgroup", "4:memory:/box\n");
    write_file(root / "sys/fs/cgroup/memory/memory.limit_in_bytes", "2000000\n");
    EXPECT_EQ(store::available_memory(root.path()), 2'000'000);
}

}  // namespace
}  // namespace reprise::test
