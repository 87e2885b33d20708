// ggml's CPU back end offers each operator to its "extra buffer types" before running its own version. Ours holds no
// buffers; it exists to take those offers.
#include <traits.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

#include "kernels/isa.h"
#include "kernels/kernels.h"
#include "kernels/operator.h"

namespace reprise::kernels {
namespace {

std::atomic<bool> enabled = true;

const Operator* operator_for(const ggml_tensor& op) {
    const Operator* candidate = [&] {
        switch (op.op) {
            case GGML_OP_MUL_MAT:
            case GGML_OP_MUL_MAT_ID: return &kMatmul;
            case GGML_OP_FLASH_ATTN_EXT: return &kAttention;
            case GGML_OP_GATED_DELTA_NET: return &kDeltaNet;
            case GGML_OP_CONCAT: return &kConvInput;
            case GGML_OP_SSM_CONV: return &kConvolution;
            default: return &kRowwise;
        }
    }();
    return enabled.load(std::memory_order_relaxed) && candidate->accepts(op) ? candidate : nullptr;
}

class Hook final : public ggml::cpu::extra_buffer_type, public ggml::cpu::tensor_traits {
public:
    // Declining keeps weights in their plain, memory-mapped buffers.
    bool supports_op(ggml_backend_dev_t, const ggml_tensor*) override { return false; }

    tensor_traits* get_tensor_traits(const ggml_tensor*) override { return this; }

    bool work_size(int, const ggml_tensor* op, size_t& size) override {
        const Operator* ours = operator_for(*op);
        if (ours == nullptr) return false;
        size = ours->shared_bytes != nullptr ? ours->shared_bytes(*op) + kCacheLine : 0;
        return true;
    }

    bool compute_forward(ggml_compute_params* params, ggml_tensor* op) override {
        const Operator* ours = operator_for(*op);
        if (ours == nullptr) return false;
        ours->run(*op, Worker(*params));
        return true;
    }
};

}  // namespace

void install() {
    static std::once_flag once;
    std::call_once(once, [] {
        active_isa();  // reports a bad REPRISE_ISA here, rather than inside a graph
        // ggml's fused norm is the one operator that it does not offer, and it sums one element at a time.
        setenv("GGML_CPU_DISABLE_FUSION", "1", 1);

        static Hook hook;
        static ggml_backend_buffer_type type = *ggml_backend_cpu_buffer_type();
        type.context = static_cast<ggml::cpu::extra_buffer_type*>(&hook);
        // The loader asks whether a weight may live in each extra type by giving it an empty buffer of that type.
        type.iface.get_name = [](ggml_backend_buffer_type_t) { return "Reprise"; };
        type.iface.is_host = nullptr;
        ggml_backend_cpu_get_extra_buffer_types() = {&type};
    });
}

void set_enabled(bool value) { enabled = value; }

int Worker::index() const { return params_.ith; }

int Worker::count() const { return params_.nth; }

std::byte* Worker::shared() const {
    auto* data = static_cast<std::byte*>(params_.wdata);
    return data + (-reinterpret_cast<uintptr_t>(data) % kCacheLine);
}

void Worker::barrier() const { ggml_barrier(params_.threadpool); }

void Worker::start_jobs() const {
    if (index() == 0) ggml_threadpool_chunk_set(params_.threadpool, count());
    barrier();
}

int64_t Worker::take_job() const { return ggml_threadpool_chunk_add(params_.threadpool, 1); }

}  // namespace reprise::kernels
