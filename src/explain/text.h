// Small operations on text that came from a client, and so may be anything.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace reprise::explain {

inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }
// A letter or digit, or part of any character beyond ASCII.
bool is_letter(char byte);

// In bytes, and in whole characters.
size_t common_prefix(std::string_view a, std::string_view b);
size_t count_characters(std::string_view text);
// At most `bytes` of it, in whole characters.
std::string_view head(std::string_view text, size_t bytes);
std::string_view tail(std::string_view text, size_t bytes);

// A name, cut short and with all but the plainest characters escaped, so that it can go in a log or a terminal.
std::string plain_name(std::string_view name);

uint64_t hash_of(std::span<const std::byte> bytes, uint64_t seed = 0);
inline uint64_t hash_of(std::string_view text, uint64_t seed = 0) {
    return hash_of(std::as_bytes(std::span(text)), seed);
}

}  // namespace reprise::explain
