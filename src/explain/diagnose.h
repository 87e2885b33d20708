// Finds the cause of a miss among the prompts that the same client sent before.
#pragma once

#include <memory>
#include <span>

#include "explain/diagnosis.h"

namespace reprise::explain {

// `earlier` has the newest first.
Diagnosis diagnose(const Sent& now, std::span<const std::shared_ptr<const Sent>> earlier, const TextOf& text_of);

}  // namespace reprise::explain
