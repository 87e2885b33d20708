// ggml's CPU back end offers each operator to its "extra buffer types" before running its own version. Ours holds no
// buffers; it exists to take those offers.
#include <sys/mman.h>
#include <traits.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

#include "kernels/isa.h"
#include "kernels/kernels.h"
#include "kernels/operator.h"
#include "kernels/state_update.h"

namespace reprise::kernels {
namespace {

std::atomic<bool> enabled = true;

// ggml's fused norm is the one operator that it does not offer, and it sums in another order than ours. ggml reads this
// variable on first use, which may well come before install().
[[gnu::constructor]] void turn_off_fusion() { setenv("GGML_CPU_DISABLE_FUSION", "1", 1); }

const Operator* operator_for(const ggml_tensor& op) {
    const Operator* candidate = [&] {
        switch (op.op) {
            case GGML_OP_MUL_MAT:
            case GGML_OP_MUL_MAT_ID: return &kMatmul;
            case GGML_OP_FLASH_ATTN_EXT: return &kAttention;
            case GGML_OP_GATED_DELTA_NET: return &kDeltaNet;
            case GGML_OP_GET_ROWS: return &kStateGather;
            case GGML_OP_CPY: return &kStatePutBack;
            case GGML_OP_TOP_K: return &kTopK;
            case GGML_OP_CONCAT: return &kConvInput;
            case GGML_OP_SSM_CONV: return &kConvolution;
            default: return &kRowwise;
        }
    }();
    return enabled.load(std::memory_order_relaxed) && candidate->accepts(op) ? candidate : nullptr;
}

// An operator's work memory has a line for each worker's job counter, and then what the operator shares.
std::byte* cache_line(const ggml_compute_params& params, int index) {
    auto* data = static_cast<std::byte*>(params.wdata);
    return data + (-reinterpret_cast<uintptr_t>(data) % kCacheLine) + index * kCacheLine;
}

// A batch's results and a cache's rows are touched a few lines to a page, which small pages make slow.
void use_huge_pages() {
#ifdef MADV_HUGEPAGE
    static const auto allocate = ggml_backend_cpu_buffer_type()->iface.alloc_buffer;
    ggml_backend_cpu_buffer_type()->iface.alloc_buffer = [](ggml_backend_buffer_type_t type, size_t size) {
        constexpr size_t kHugePage = size_t{2} << 20;
        ggml_backend_buffer_t buffer = allocate(type, size);
        if (buffer == nullptr || size < 2 * kHugePage) return buffer;
        auto* base = static_cast<std::byte*>(ggml_backend_buffer_get_base(buffer));
        const size_t lead = -reinterpret_cast<uintptr_t>(base) % kHugePage;
        madvise(base + lead, (size - lead) / kHugePage * kHugePage, MADV_HUGEPAGE);
        return buffer;
    };
#endif
}

class Hook final : public ggml::cpu::extra_buffer_type, public ggml::cpu::tensor_traits {
public:
    // Declining keeps weights in their plain, memory-mapped buffers.
    bool supports_op(ggml_backend_dev_t, const ggml_tensor*) override { return false; }

    tensor_traits* get_tensor_traits(const ggml_tensor*) override { return this; }

    bool work_size(int threads, const ggml_tensor* op, size_t& size) override {
        const Operator* ours = operator_for(*op);
        if (ours == nullptr) return false;
        link_state_update(*op);
        size = ours->shared_bytes != nullptr ? ours->shared_bytes(*op) + (threads + 1) * kCacheLine : 0;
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

        use_huge_pages();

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

std::byte* Worker::shared() const { return cache_line(params_, count()); }

void Worker::barrier() const { ggml_barrier(params_.threadpool); }

void Worker::start_jobs() const {
    new (cache_line(params_, index())) std::atomic<int64_t>(0);
    barrier();
}

int64_t Worker::take_from(int counter) const {
    return reinterpret_cast<std::atomic<int64_t>*>(cache_line(params_, counter))
        ->fetch_add(1, std::memory_order_relaxed);
}

}  // namespace reprise::kernels
