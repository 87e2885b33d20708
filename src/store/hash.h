// Hashes: a fast one against damage, and a strong one for names that a prompt's author must not be able to forge.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "store/key.h"

namespace reprise::store {

using Checksum = std::array<uint64_t, 2>;  // XXH3, 128 bits
using Digest = std::array<uint8_t, 32>;    // SHA-256

Checksum checksum_of(std::span<const std::byte> bytes, uint64_t seed = 0);
Digest digest_of(std::string_view text);
std::string hex(std::span<const std::byte> bytes);

// Names the prefixes of one prompt under one root. Asking in ascending order reads each key once.
class PrefixNames {
public:
    // `keys` must outlive this.
    PrefixNames(const Digest& root, KeySpan keys);
    ~PrefixNames();

    Digest name_of(size_t length);

private:
    struct State;
    std::unique_ptr<State> state_;
};

// A hash of a file's content, remembered in `memo_folder` for as long as the file is unchanged.
// Throws std::system_error if the file cannot be read.
std::string content_hash(const std::filesystem::path& file, const std::filesystem::path& memo_folder);

}  // namespace reprise::store
