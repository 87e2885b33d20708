// What the --spec-* flags come to, with Reprise's own defaults.
#pragma once

#include "cli/flags.h"

namespace reprise::cli {

// Leaves the drafters in `speculative.types`, and the longest draft of any in `draft.n_max`, where 0 is none. Throws
// std::invalid_argument for a drafter that is not implemented.
void settle_drafting(Flags& flags);

}  // namespace reprise::cli
