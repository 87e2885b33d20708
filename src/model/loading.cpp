#include "model/loading.h"

#include <stdexcept>

#include "kernels/kernels.h"

namespace reprise::model {

common_init_result_ptr load_with_our_kernels(common_params& params) {
    kernels::install();
    llama_backend_init();
    llama_numa_init(params.numa);
    common_init_result_ptr loaded = common_init_from_params(params);
    if (loaded->model() == nullptr) throw std::runtime_error("cannot load the model " + params.model.path);
    if (loaded->context() == nullptr)
        throw std::runtime_error("cannot make a context for the model; check any adapters, or try a smaller -c");
    // llama.cpp would only log this, and go on without them.
    if (!params.control_vectors.empty() &&
        common_control_vector_load(params.control_vectors, llama_model_n_layer(loaded->model())).n_embd !=
            llama_model_n_embd(loaded->model())) {
        throw std::runtime_error("a control vector cannot be loaded, or is for another model");
    }
    for (const common_adapter_lora_info& adapter : params.lora_adapters) {
        if (adapter.ptr == nullptr) throw std::runtime_error("cannot load the adapter " + adapter.path);
        if (llama_adapter_get_alora_n_invocation_tokens(adapter.ptr) > 0)
            throw std::runtime_error("activated LoRA is not implemented: " + adapter.path);
    }
    return loaded;
}

bool has_device() {
    return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU) != nullptr ||
           ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_IGPU) != nullptr;
}

}  // namespace reprise::model
