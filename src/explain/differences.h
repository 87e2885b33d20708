// What a client changed between two requests, whatever a template then makes of it.
#pragma once

#include <string_view>
#include <vector>

#include "explain/diagnosis.h"

namespace reprise::explain {

struct Difference {
    Change change;
    // The outlines' own text, from the difference on.
    std::string_view was;
    std::string_view now;
};

// The first in the tools, then the first few in the messages. More messages at the end of either are no difference.
std::vector<Difference> differences(const Outline& was, const Outline& now);

}  // namespace reprise::explain
