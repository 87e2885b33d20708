// The subcommands. Each takes the words after its name, returns the exit status, and throws what should be shown to
// the user as an error.
#pragma once

#include "cli/arguments.h"

namespace reprise::cli {

int serve(const Arguments& arguments);
int complete(const Arguments& arguments);
int verify(const Arguments& arguments);
int manage_cache(const Arguments& arguments);

}  // namespace reprise::cli
