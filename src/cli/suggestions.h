// `reprise --suggest WORD...`, which the shells' completion scripts call. It reads the commands' own help, so it has no
// list to keep up to date.
#pragma once

#include "cli/commands.h"

namespace reprise::cli {

using Dispatch = int (*)(const std::string& command, const Arguments& arguments);

// Prints what the last of `words` could become, one to a line. Prints nothing where a value, such as a file, is due.
int suggest(const Arguments& words, Dispatch run);

}  // namespace reprise::cli
