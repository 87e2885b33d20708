// The one file format: a header, then checksummed records. docs/formats.md describes it.
// Prompt-cache files, slot files and the disk tier's entries differ only in which records they hold.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <vector>

#include "store/file.h"
#include "store/hash.h"
#include "store/key.h"

namespace reprise::store {

constexpr uint32_t kFormatVersion = 1;

// The file is ours, but is not as it was written.
struct DamagedFile : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// NOLINTNEXTLINE(performance-enum-size): its size is part of the format
enum class RecordType : uint32_t { keys = 1, identity = 2, rows = 3, snapshot = 4, end = 5 };

struct RecordHead {
    RecordType type;
    uint32_t detail = 0;    // rows: how many; snapshot: its role
    uint64_t position = 0;  // keys and rows: the index of the first; snapshot: the keys that it covers
    uint64_t size = 0;      // of the payload
};

class RecordWriter {
public:
    // `file` must outlive this.
    explicit RecordWriter(File& file);

    void write(RecordHead head, std::span<const std::byte> payload = {});
    size_t bytes_written() const { return written_; }

private:
    File& file_;
    uint64_t chain_ = 0;
    size_t written_ = 0;
};

// Nothing is returned unchecked. Throws DamagedFile, or std::system_error if the file cannot be read.
class RecordReader {
public:
    explicit RecordReader(File file);

    static bool is_record_file(const std::filesystem::path& path);

    uint32_t version() const { return version_; }
    // Each call to next() must be followed by one that reads the payload.
    RecordHead next();
    RecordHead expect(RecordType type);
    void read_payload(std::span<std::byte> payload);
    void read_payload(std::vector<std::byte>& payload);
    Keys read_keys();

private:
    void read_exactly(std::span<std::byte> bytes);

    File file_;
    size_t remaining_;
    uint32_t version_ = 0;
    uint64_t chain_ = 0;
    RecordHead head_ = {RecordType::end};
};

}  // namespace reprise::store
