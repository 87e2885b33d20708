#include "store/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

namespace reprise::store {

namespace fs = std::filesystem;

File::File(const fs::path& path, int flags) : path_(path) {
    // Without O_NONBLOCK, opening a pipe would wait for its other end.
    const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, S_IRUSR | S_IWUSR);
    if (descriptor < 0) fail("open");
    stream_.reset(fdopen(descriptor, flags == O_RDONLY ? "rb" : "wb"));
    if (stream_ == nullptr) {
        close(descriptor);
        fail("open");
    }
    // Unbuffered, so that a write reports its own failure.
    std::setvbuf(stream_.get(), nullptr, _IONBF, 0);
}

File File::open(const fs::path& path) { return {path, O_RDONLY}; }

File File::create(const fs::path& path) { return {path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW}; }

size_t File::read(std::span<std::byte> bytes) {
    if (bytes.empty()) return 0;
    const size_t count = std::fread(bytes.data(), 1, bytes.size(), stream_.get());
    if (std::ferror(stream_.get()) != 0) fail("read");
    return count;
}

void File::write(std::span<const std::byte> bytes) {
    if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), stream_.get()) != bytes.size()) fail("write");
}

void File::sync() {
    if (fsync(fileno(stream_.get())) != 0) fail("write");
}

size_t File::size() const {
    struct stat status = {};
    if (fstat(fileno(stream_.get()), &status) != 0) fail("examine");
    return status.st_size;
}

std::string File::stamp() const {
    struct stat status = {};
    if (fstat(fileno(stream_.get()), &status) != 0) fail("examine");
    std::string stamp =
        std::to_string(status.st_dev) + " " + std::to_string(status.st_ino) + " " + std::to_string(status.st_size);
    for (const timespec& time : {status.st_mtim, status.st_ctim}) {
        stamp += " " + std::to_string(time.tv_sec) + "." + std::to_string(time.tv_nsec);
    }
    return stamp;
}

void File::fail(const std::string& action) const {
    throw std::system_error(errno, std::generic_category(), "cannot " + action + " " + path_.string());
}

TemporaryFolder::TemporaryFolder() {
    std::string name = fs::temp_directory_path() / "reprise-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
        throw std::system_error(errno, std::generic_category(), "cannot create " + name);
    path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
}

void replace_file(const fs::path& path, const std::function<void(File&)>& write) {
    const fs::path target = fs::weakly_canonical(path);  // a link stays a link
    const fs::path draft = target.parent_path() / (".reprise-" + std::to_string(getpid()) + ".tmp");
    try {
        File file = File::create(draft);
        write(file);
        file.sync();
        fs::rename(draft, target);
    } catch (const std::system_error& error) {
        std::error_code ignored;
        fs::remove(draft, ignored);
        throw std::system_error(error.code(), "cannot write " + path.string());
    }
}

void make_private_folder(const fs::path& path) {
    if (path.empty() || fs::is_directory(path)) return;
    make_private_folder(path.parent_path());
    if (mkdir(path.c_str(), S_IRWXU) != 0 && !fs::is_directory(path)) {
        throw std::system_error(errno, std::generic_category(), "cannot create " + path.string());
    }
}

}  // namespace reprise::store
