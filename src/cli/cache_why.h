// `reprise cache why`: asks a running server for its latest misses, and prints each as a diff.
#pragma once

#include "cli/commands.h"

namespace reprise::cli {

// Takes the words after "why".
int explain_misses(const Arguments& arguments);

}  // namespace reprise::cli
