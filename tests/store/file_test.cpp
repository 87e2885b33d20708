#include "store/file.h"

#include <gtest/gtest.h>

#include "store/hash.h"
#include "support/files.h"

namespace reprise::test {
namespace {

TEST(ReplaceFile, LeavesTheOldFileAndNoOtherWhenWritingFails) {
    const ScratchFolder folder;
    write_file(folder / "kept", "old");
    const auto fail_midway = [](store::File& file) {
        file.write(std::as_bytes(std::span("new")));
        throw std::system_error(std::make_error_code(std::errc::no_space_on_device));
    };
    EXPECT_THROW(store::replace_file(folder / "kept", fail_midway), std::system_error);
    EXPECT_EQ(read_file(folder / "kept"), "old");
    EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(ContentHash, FollowsTheContentAndNotTheName) {
    const ScratchFolder folder;
    std::string weights(5 << 20, 'w');
    write_file(folder / "a", weights);
    write_file(folder / "b", weights);
    const std::string hash = store::content_hash(folder / "a", folder / "memo");
    EXPECT_EQ(store::content_hash(folder / "b", folder / "memo"), hash);

    weights[100] = 'x';
    const auto time = fs::last_write_time(folder / "a");
    write_file(folder / "c", weights);
    fs::last_write_time(folder / "c", time);
    fs::rename(folder / "c", folder / "a");
    EXPECT_NE(store::content_hash(folder / "a", folder / "memo"), hash) << "though its size and time are the same";
}

TEST(ContentHash, IsRememberedUnlessTheMemoIsDamaged) {
    const ScratchFolder folder;
    write_file(folder / "weights", "w");
    const std::string hash = store::content_hash(folder / "weights", folder / "memo");
    const fs::path memo = fs::directory_iterator(folder / "memo")->path();
    write_file(memo, std::string(32, '\x11'));
    EXPECT_EQ(store::content_hash(folder / "weights", folder / "memo"), std::string(32, '1'))
        << "the file was not read again";
    write_file(memo, std::string(31, '\x11') + "x");
    EXPECT_EQ(store::content_hash(folder / "weights", folder / "memo"), hash);
}

}  // namespace
}  // namespace reprise::test
