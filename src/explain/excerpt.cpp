#include "explain/excerpt.h"

#include "explain/text.h"

namespace reprise::explain {
namespace {

constexpr size_t kKeysBefore = 96;
constexpr size_t kKeysAfter = 384;
constexpr size_t kSearched = 2048;  // bytes
constexpr size_t kContext = 200;
constexpr size_t kLongestChange = 400;

bool splits_word(std::string_view text, size_t at) {
    return at > 0 && at < text.size() && is_letter(text[at - 1]) && is_letter(text[at]);
}

// The nearest places from which the texts agree for a while, or else their ends.
std::pair<size_t, size_t> where_they_rejoin(std::string_view was, std::string_view now) {
    constexpr size_t kAgreement = 24;
    std::pair best(was.size(), now.size());
    for (size_t at = 0; at + kAgreement <= was.size() && at < best.first + best.second; ++at) {
        const size_t found =
            continues_character(was[at]) ? std::string_view::npos : now.find(was.substr(at, kAgreement));
        if (found != std::string_view::npos && at + found < best.first + best.second) best = {at, found};
    }
    return best;
}

Excerpt::Side side_of(std::string_view text, size_t changed) {
    if (changed > kLongestChange) return {std::string(head(text, kLongestChange))};
    return {std::string(text.substr(0, changed)), std::string(head(text.substr(changed), kContext))};
}

}  // namespace

Excerpt excerpt_of(KeySpan was_keys, KeySpan now_keys, size_t shared, const TextOf& text_of) {
    constexpr size_t kLongestWord = 16;
    // From the same key on both sides, since a token's spelling can depend on what comes before it.
    const auto around = [&](KeySpan keys) {
        const size_t first = shared - std::min(shared, kKeysBefore);
        return text_of(keys.subspan(first, std::min(keys.size(), shared + kKeysAfter) - first));
    };
    const auto has_media = [&](KeySpan keys) { return shared < keys.size() && is_media(keys[shared]); };
    const std::string was_text = around(was_keys);
    const std::string now_text = around(now_keys);
    size_t same = common_prefix(was_text, now_text);
    const bool is_same_text = same == std::min(was_text.size(), now_text.size());
    if (is_same_text || has_media(was_keys) || has_media(now_keys)) {
        const std::string before = text_of(was_keys.first(shared).last(std::min(shared, kKeysBefore)));
        const auto side = [&](const std::string& text) {
            return side_of(std::string_view(text).substr(common_prefix(text, before)), 0);
        };
        return {std::string(tail(before, kContext)), side(was_text), side(now_text),
                is_same_text && !has_media(was_keys) && !has_media(now_keys)};
    }

    // Whole words are easier to read than the one letter that differs.
    size_t word = same;
    while (same - word < kLongestWord && (splits_word(was_text, word) || splits_word(now_text, word))) --word;
    if (same - word < kLongestWord) same = word;
    const std::string_view was = head(std::string_view(was_text).substr(same), kSearched);
    const std::string_view now = head(std::string_view(now_text).substr(same), kSearched);
    auto [removed, added] = where_they_rejoin(was, now);
    size_t rest = 0;
    while (rest < kLongestWord && (splits_word(was, removed + rest) || splits_word(now, added + rest))) ++rest;
    if (rest == kLongestWord) rest = 0;
    return {std::string(tail(std::string_view(was_text).substr(0, same), kContext)), side_of(was, removed + rest),
            side_of(now, added + rest)};
}

}  // namespace reprise::explain
