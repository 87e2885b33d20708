#pragma once

#include <json.h>

#include "explain/journal.h"

namespace reprise::api {

// The cause of a request that has started, as `timings` and /cache/requests give it. It has none of the prompt's text.
common_json why_of(const explain::Record& record);

}  // namespace reprise::api
