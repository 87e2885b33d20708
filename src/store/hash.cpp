#include "store/hash.h"

#define XXH_INLINE_ALL
#include <hash/xxhash/xxhash.h>
extern "C" {
#include <hash/sha256/sha256.h>
}

#include <system_error>
#include <vector>

#include "store/file.h"

namespace reprise::store {

Checksum checksum_of(std::span<const std::byte> bytes, uint64_t seed) {
    const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed);
    return {hash.low64, hash.high64};
}

Digest digest_of(std::string_view text) {
    Digest digest;
    sha256_hash(digest.data(), reinterpret_cast<const unsigned char*>(text.data()), text.size());
    return digest;
}

std::string hex(std::span<const std::byte> bytes) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    std::string text;
    for (const std::byte byte : bytes) {
        text += kDigits[std::to_integer<size_t>(byte) / 16];
        text += kDigits[std::to_integer<size_t>(byte) % 16];
    }
    return text;
}

struct PrefixNames::State {
    KeySpan keys;
    sha256_t at_root;
    sha256_t running;
    size_t length = 0;
};

PrefixNames::PrefixNames(const Digest& root, KeySpan keys) : state_(std::make_unique<State>()) {
    state_->keys = keys;
    sha256_init(&state_->at_root);
    sha256_update(&state_->at_root, root.data(), root.size());
    state_->running = state_->at_root;
}

PrefixNames::~PrefixNames() = default;

Digest PrefixNames::name_of(size_t length) {
    State& state = *state_;
    if (length < state.length) {
        state.running = state.at_root;
        state.length = 0;
    }
    const KeySpan more = state.keys.subspan(state.length, length - state.length);
    sha256_update(&state.running, reinterpret_cast<const unsigned char*>(more.data()), more.size_bytes());
    state.length = length;
    sha256_t finished = state.running;
    Digest digest;
    sha256_final(&finished, digest.data());
    return digest;
}

std::string content_hash(const std::filesystem::path& path, const std::filesystem::path& memo_folder) {
    File file = File::open(path);
    const Digest stamp = digest_of(file.stamp());
    const std::filesystem::path memo = memo_folder / hex(std::as_bytes(std::span(stamp)));
    Checksum hash = {};
    // The hash twice, so that damage to one copy is noticed.
    std::array<Checksum, 2> remembered = {};
    try {
        if (File::open(memo).read(std::as_writable_bytes(std::span(remembered))) == sizeof remembered &&
            remembered[0] == remembered[1] && remembered[0] != hash) {
            return hex(std::as_bytes(std::span(remembered[0])));
        }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): not seen before
    }

    std::vector<std::byte> block(sizeof hash + (size_t{4} << 20));
    while (const size_t size = file.read(std::span(block).subspan(sizeof hash))) {
        std::ranges::copy(std::as_bytes(std::span(hash)), block.begin());
        hash = checksum_of(std::span(block).first(sizeof hash + size));
    }
    try {
        remembered = {hash, hash};
        make_private_folder(memo_folder);
        File::create(memo).write(std::as_bytes(std::span(remembered)));
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): it will be hashed again next time
    }
    return hex(std::as_bytes(std::span(hash)));
}

}  // namespace reprise::store
