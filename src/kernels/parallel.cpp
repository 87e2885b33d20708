#include "kernels/parallel.h"

#include <ggml-cpp.h>

namespace reprise::kernels {

void in_parallel(ggml_backend& cpu, const std::function<void(int index, int count)>& work) {
    using Work = std::function<void(int, int)>;
    const ggml_context_ptr context(ggml_init({2 * ggml_tensor_overhead() + ggml_graph_overhead_custom(1, false)}));
    ggml_tensor* node = ggml_custom_4d(
        context.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0,
        [](ggml_tensor*, int index, int count, void* given) { (*static_cast<const Work*>(given))(index, count); },
        GGML_N_TASKS_MAX, const_cast<Work*>(&work));
    ggml_cgraph* graph = ggml_new_graph_custom(context.get(), 1, false);
    ggml_build_forward_expand(graph, node);
    ggml_backend_graph_compute(&cpu, graph);
}

}  // namespace reprise::kernels
