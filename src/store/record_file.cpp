// Each checksum is seeded with the one before, so records cannot be reordered or spliced in from another file.
#include "store/record_file.h"

#include <array>
#include <bit>
#include <utility>

namespace reprise::store {
namespace {

static_assert(std::endian::native == std::endian::little && sizeof(RecordHead) == 24);

using Magic = std::array<char, 8>;
constexpr Magic kMagic = {'R', 'E', 'P', 'R', 'I', 'S', 'E', '\0'};

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
    return std::as_bytes(std::span(&value, 1));
}

template <class T>
std::span<std::byte> writable_bytes_of(T& value) {
    return std::as_writable_bytes(std::span(&value, 1));
}

}  // namespace

RecordWriter::RecordWriter(File& file)
    : file_(file), chain_(kFormatVersion), written_(sizeof kMagic + sizeof kFormatVersion) {
    file_.write(bytes_of(kMagic));
    file_.write(bytes_of(kFormatVersion));
}

void RecordWriter::write(RecordHead head, std::span<const std::byte> payload) {
    head.size = payload.size();
    for (const auto part : {bytes_of(head), payload}) {
        const Checksum checksum = checksum_of(part, chain_);
        chain_ = checksum[0];
        file_.write(part);
        file_.write(bytes_of(checksum));
        written_ += part.size() + sizeof checksum;
    }
}

RecordReader::RecordReader(File file) : file_(std::move(file)), remaining_(file_.size()) {
    Magic magic = {};
    read_exactly(writable_bytes_of(magic));
    if (magic != kMagic) throw DamagedFile("it does not start as a Reprise file does");
    read_exactly(writable_bytes_of(version_));
    chain_ = version_;
}

bool RecordReader::is_record_file(const std::filesystem::path& path) {
    Magic magic = {};
    return File::open(path).read(writable_bytes_of(magic)) == sizeof magic && magic == kMagic;
}

RecordHead RecordReader::next() {
    RecordHead head = {RecordType::end};
    head_.size = sizeof head;
    read_payload(writable_bytes_of(head));
    if (head.size > remaining_) throw DamagedFile("it is cut short");
    head_ = head;
    return head;
}

RecordHead RecordReader::expect(RecordType type) {
    if (next().type != type) throw DamagedFile("its records are out of order");
    return head_;
}

void RecordReader::read_payload(std::span<std::byte> payload) {
    if (payload.size() != head_.size) throw DamagedFile("a record has the wrong size");
    Checksum stored = {};
    read_exactly(payload);
    read_exactly(writable_bytes_of(stored));
    if (stored != checksum_of(payload, chain_)) throw DamagedFile("a checksum does not match");
    chain_ = stored[0];
}

void RecordReader::read_payload(std::vector<std::byte>& payload) {
    payload.resize(head_.size);
    read_payload(std::span(payload));
}

Keys RecordReader::read_keys() {
    Keys keys(head_.size / sizeof(Key));
    read_payload(std::as_writable_bytes(std::span(keys)));
    return keys;
}

void RecordReader::read_exactly(std::span<std::byte> bytes) {
    if (bytes.size() > remaining_ || file_.read(bytes) != bytes.size()) throw DamagedFile("it is cut short");
    remaining_ -= bytes.size();
}

}  // namespace reprise::store
