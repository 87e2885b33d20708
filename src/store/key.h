// What the cache knows a prompt by.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace reprise {

// A token's id, or, if negative, part of the hash of an image.
using Key = int64_t;
using Keys = std::vector<Key>;
using KeySpan = std::span<const Key>;

// Prompts in different scopes share nothing.
using Scope = std::string;

inline bool is_media(Key key) { return key < 0; }

// Each part of an image becomes -1, which is llama.cpp's null token.
inline std::vector<int32_t> tokens_of(KeySpan keys) {
    std::vector<int32_t> tokens(keys.size());
    std::ranges::transform(keys, tokens.begin(), [](Key key) { return static_cast<int32_t>(std::max<Key>(key, -1)); });
    return tokens;
}

inline size_t shared_length(KeySpan a, KeySpan b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

}  // namespace reprise
