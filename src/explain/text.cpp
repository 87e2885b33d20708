#include "explain/text.h"

#include <algorithm>
#include <cctype>

#include "store/hash.h"

namespace reprise::explain {

bool is_letter(char byte) {
    const auto value = static_cast<unsigned char>(byte);
    return value >= 0x80 || std::isalnum(value) != 0;
}

size_t common_prefix(std::string_view a, std::string_view b) {
    return head(a, std::ranges::mismatch(a, b).in1 - a.begin()).size();
}

size_t count_characters(std::string_view text) {
    return text.size() - std::ranges::count_if(text, continues_character);
}

std::string_view head(std::string_view text, size_t bytes) {
    while (bytes > 0 && bytes < text.size() && continues_character(text[bytes])) --bytes;
    return text.substr(0, bytes);
}

std::string_view tail(std::string_view text, size_t bytes) {
    text.remove_prefix(text.size() - std::min(bytes, text.size()));
    while (!text.empty() && continues_character(text.front())) text.remove_prefix(1);
    return text;
}

std::string plain_name(std::string_view name) {
    constexpr size_t kLongest = 64;
    std::string plain;
    for (const char byte : name.substr(0, kLongest)) {
        const bool is_plain =
            static_cast<unsigned char>(byte) < 0x80 && (is_letter(byte) || byte == '_' || byte == '-' || byte == '.');
        plain += is_plain ? std::string(1, byte) : "\\x" + store::hex(std::as_bytes(std::span(&byte, 1)));
    }
    return name.size() > kLongest ? plain + "..." : plain;
}

uint64_t hash_of(std::span<const std::byte> bytes, uint64_t seed) { return store::checksum_of(bytes, seed).front(); }

}  // namespace reprise::explain
