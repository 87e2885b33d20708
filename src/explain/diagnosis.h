// Why a request computed what it did, and the words for that.
#pragma once

#include <json.h>

#include <array>
#include <optional>
#include <string>

#include "explain/excerpt.h"

namespace reprise::explain {

enum class Cause : uint8_t {
    new_text,
    client_changed,
    template_rewrote,
    retokenized,
    evicted,
    other_setting,
    no_snapshot
};
inline constexpr std::array kCauseNames = {"new_text", "client_changed", "template_rewrote", "retokenized",
                                           "evicted",  "other_setting",  "no_snapshot"};

// Where a request first differs from an earlier one.
struct Change {
    enum class Place : uint8_t { message, tool, prompt };
    enum class Kind : uint8_t { edited, added, removed, moved, reasoning_dropped };

    Place place = Place::message;
    Kind kind = Kind::edited;
    size_t index = 0;
    std::string name;              // the role or the tool's, made plain
    const char* field = nullptr;   // of an edited message
    std::optional<size_t> offset;  // in characters, of an edit
};

struct Budget {
    const char* flag = "--cache-ram";
    size_t mebibytes = 0;
};

struct Diagnosis {
    Cause cause = Cause::new_text;
    size_t lost = 0;  // keys that it computes although their text has been computed before
    std::optional<Change> change;
    std::optional<Budget> budget;  // that would have kept what was evicted
    std::string setting;           // the one that differs
    uint64_t earlier = 0;          // the request that it was compared with, if any
    std::optional<Excerpt> excerpt;

    bool is_miss() const { return cause != Cause::new_text; }
};

// None of these has any of the prompt's text, but for a tool's name.
std::string describe(const Change& change);  // "message 3 (user)"
std::string describe(const Budget& budget);
std::string describe(const Diagnosis& diagnosis);
common_json to_json(const Diagnosis& diagnosis);

}  // namespace reprise::explain
