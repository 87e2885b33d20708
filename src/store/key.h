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
inline size_t shared_length(KeySpan a, KeySpan b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

}  // namespace reprise
