// Decides who made a prompt leave an earlier one: the client, the template or the tokenizer.
#pragma once

#include "explain/diagnosis.h"

namespace reprise::explain {

// The two have `shared` keys in common. The cause is new_text if `now` just goes another way, as a new conversation, a
// side request or another question does, and so computes nothing that `was` had.
Diagnosis blame(const Sent& was, const Sent& now, size_t shared, const TextOf& text_of);

}  // namespace reprise::explain
