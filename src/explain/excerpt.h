// Two prompts' text around their first difference, as the model sees it.
#pragma once

#include <string>

#include "explain/sent.h"

namespace reprise::explain {

struct Excerpt {
    struct Side {
        std::string changed;
        std::string after;  // from where the two agree again; empty if that is far off
    };

    std::string before;
    Side was;
    Side now;
    bool is_same_text = false;  // though the keys differ

    size_t bytes() const {
        return before.size() + was.changed.size() + was.after.size() + now.changed.size() + now.after.size();
    }
};

// The prompts have their first `shared` keys in common. The result is under two thousand bytes.
Excerpt excerpt_of(KeySpan was, KeySpan now, size_t shared, const TextOf& text_of);

}  // namespace reprise::explain
