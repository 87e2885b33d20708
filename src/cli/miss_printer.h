// Misses as a terminal shows them.
#pragma once

#include <json.h>

#include <ostream>
#include <string>

namespace reprise::cli {

// Spells out, as JSON would, each character that could command a terminal or reorder a line. `text` is UTF-8.
std::string for_terminal(std::string_view text);

// `report` has "totals", "advice" and "misses", in the terms of /cache/requests. The newest is printed last.
void print_misses(std::ostream& out, const common_json& report, bool in_color);

}  // namespace reprise::cli
