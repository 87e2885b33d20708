// Files that only their owner can read. Every failure is a std::system_error that names the path.
#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace reprise::store {

class File {
public:
    static File open(const std::filesystem::path& path);
    static File create(const std::filesystem::path& path);

    // Reads until `bytes` is full or the file ends, and returns the count.
    size_t read(std::span<std::byte> bytes);
    void write(std::span<const std::byte> bytes);
    void sync();

    size_t size() const;
    // Changes whenever the content may have.
    std::string stamp() const;

private:
    File(const std::filesystem::path& path, int flags);
    [[noreturn]] void fail(const std::string& action) const;

    struct Close {
        void operator()(std::FILE* stream) const { std::fclose(stream); }
    };
    std::filesystem::path path_;
    std::unique_ptr<std::FILE, Close> stream_;
};

// A new private folder, which is removed with all that is in it.
class TemporaryFolder {
public:
    TemporaryFolder();
    TemporaryFolder(const TemporaryFolder&) = delete;
    TemporaryFolder& operator=(const TemporaryFolder&) = delete;
    ~TemporaryFolder();

    const std::filesystem::path& path() const { return path_; }

private:
    std::filesystem::path path_;
};

// Has `write` fill a new file, then puts it in the place of `path` in one step. A failure leaves `path` as it was.
void replace_file(const std::filesystem::path& path, const std::function<void(File&)>& write);

// Creates the folder and any missing parents, closed to other users. Leaves an existing one as it is.
void make_private_folder(const std::filesystem::path& path);

}  // namespace reprise::store
