// Loads a model of any kind, and its adapters, through llama-common.
#pragma once

#include <common.h>

namespace reprise::model {

// Throws std::runtime_error.
common_init_result_ptr load_with_our_kernels(common_params& params);

// Whether this build and machine have a GPU, or a remote device, to offer a model.
bool has_device();

}  // namespace reprise::model
