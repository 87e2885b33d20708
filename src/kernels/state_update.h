// llama.cpp updates a recurrent state in three steps: GET_ROWS copies it out of the model's memory, GATED_DELTA_NET
// writes the new one after its outputs, and CPY puts that back. For one token, the copies take longer than the sums.
// When each sequence's state goes back to the row that it came from, both are skipped and it is updated in place.
#pragma once

#include <ggml.h>

namespace reprise::kernels {

// Call for each node of a graph, in order, before it runs. Links the three steps through their `extra` fields.
void link_state_update(const ggml_tensor& node);

// The model's memory, [sequences][state], if this run of the operator is to work on it directly; otherwise null.
float* state_in_place(const ggml_tensor& delta_net);

}  // namespace reprise::kernels
