#include "kernels/annotations.h"

#include <ggml-backend.h>

#include "kernels/operator.h"

namespace reprise::kernels {
namespace {

bool on_host(const ggml_tensor& tensor) {
    return tensor.buffer == nullptr || ggml_backend_buffer_is_host(tensor.buffer);
}

void attach(ggml_tensor& tensor, const void* annotation) {
    ggml_tensor& owner = tensor.view_src != nullptr ? *tensor.view_src : tensor;
    if (on_host(owner)) owner.extra = const_cast<void*>(annotation);
}

template <class Annotation>
const Annotation* attached_to(const ggml_tensor& tensor) {
    const ggml_tensor& owner = owner_of(tensor);
    return on_host(owner) && owner.op == GGML_OP_NONE ? static_cast<const Annotation*>(owner.extra) : nullptr;
}

}  // namespace

void annotate(ggml_tensor& keys, const KeyOrder& order) { attach(keys, &order); }

void annotate(ggml_tensor& state, const TapPoint& point) { attach(state, &point); }

const KeyOrder* key_order_of(const ggml_tensor& keys) { return attached_to<KeyOrder>(keys); }

std::vector<Tap> taps_of(const ggml_tensor& state) {
    const ggml_tensor& gather = owner_of(state);
    const auto* point = gather.op == GGML_OP_GET_ROWS ? attached_to<TapPoint>(*gather.src[0]) : nullptr;
    if (point == nullptr) return {};
    std::vector<Tap> taps = *point->taps;
    for (Tap& tap : taps) tap.snapshot += point->offset;
    return taps;
}

}  // namespace reprise::kernels
