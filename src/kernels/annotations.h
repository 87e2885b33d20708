// Reads back, from an operator's inputs, what kernels.h attached to the model's memory.
#pragma once

#include "kernels/kernels.h"

namespace reprise::kernels {

// Null unless `keys` is a view of an annotated cache.
const KeyOrder* key_order_of(const ggml_tensor& keys);

// The taps on the memory that `state` was gathered from, already offset to its row.
std::vector<Tap> taps_of(const ggml_tensor& state);

}  // namespace reprise::kernels
