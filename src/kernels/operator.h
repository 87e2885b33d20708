// What a replacement for one of ggml's CPU operators looks like.
//
// The contract of every operator here: the result for a token is a function of that token's inputs alone. The batch
// around it, its place in memory and the number of threads may change the tiling, but never the sums.
#pragma once

#include <ggml.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>

struct ggml_compute_params;

namespace reprise::kernels {

constexpr int64_t kCacheLine = 64;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

struct Range {
    int64_t begin = 0;
    int64_t end = 0;

    int64_t size() const { return end - begin; }
    bool empty() const { return end <= begin; }
};

// Part `index` of [0, total) cut into `parts` nearly equal ranges that start at multiples of `grain`.
inline Range split(int64_t total, int64_t parts, int64_t index, int64_t grain = 1) {
    const int64_t grains = ceil_div(total, grain);
    return {std::min(total, grains * index / parts * grain), std::min(total, grains * (index + 1) / parts * grain)};
}

// One of the threads that run an operator together.
class Worker {
public:
    explicit Worker(const ggml_compute_params& params) : params_(params) {}

    int index() const;
    int count() const;
    Range share_of(int64_t total, int64_t grain = 1) const { return split(total, count(), index(), grain); }

    // Operator::shared_bytes of memory, the same for all workers and aligned to a cache line.
    std::byte* shared() const;
    void barrier() const;

    // Waits for all workers, then has each job in [0, jobs()) done once. A worker goes through a run of consecutive
    // jobs, so that each can fetch memory for the next, and then helps its neighbours with theirs. `jobs` may read what
    // was written before the call. Call at most once for each operator.
    template <class Count, class Job>
    void distribute(const Count& jobs, const Job& job) const {
        constexpr int kRunsTried = 4;
        start_jobs();
        const int64_t total = jobs();
        for (int step = 0; step < std::min(count(), kRunsTried); ++step) {
            const int owner = (index() + step) % count();
            const Range run = split(total, count(), owner);
            for (int64_t next = run.begin + take_from(owner); next < run.end; next = run.begin + take_from(owner))
                job(next);
        }
    }

private:
    void start_jobs() const;
    // Counts up from 0, on one counter for each worker.
    int64_t take_from(int counter) const;

    const ggml_compute_params& params_;
};

struct Operator {
    // Must not depend on the number of tokens: ggml's version sums in another order.
    bool (*accepts)(const ggml_tensor& op);
    void (*run)(ggml_tensor& op, const Worker& worker);
    size_t (*shared_bytes)(const ggml_tensor& op) = nullptr;  // needed to distribute jobs, too
};

// Aligned memory that only grows. Kept in a thread_local, it spares a kernel any allocation after its first run.
template <class T>
class Scratch {
public:
    // The contents are unspecified.
    T* reserve(int64_t count) {
        if (count > capacity_) {
            data_.reset(static_cast<T*>(::operator new(count * sizeof(T), std::align_val_t{kCacheLine})));
            capacity_ = count;
        }
        return data_.get();
    }

private:
    struct Free {
        void operator()(T* data) const { ::operator delete(data, std::align_val_t{kCacheLine}); }
    };
    std::unique_ptr<T, Free> data_;
    int64_t capacity_ = 0;
};

template <class T>
T* row_of(const ggml_tensor& tensor, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
    return reinterpret_cast<T*>(static_cast<std::byte*>(tensor.data) + i1 * tensor.nb[1] + i2 * tensor.nb[2] +
                                i3 * tensor.nb[3]);
}

inline float float_param(const ggml_tensor& op, int index) {
    float value = 0;
    std::memcpy(&value, &op.op_params[index], sizeof value);
    return value;
}

// The tensor that owns a view's memory.
inline const ggml_tensor& owner_of(const ggml_tensor& tensor) {
    return *(tensor.view_src != nullptr ? tensor.view_src : &tensor);
}

extern const Operator kMatmul;        // MUL_MAT and MUL_MAT_ID
extern const Operator kAttention;     // FLASH_ATTN_EXT
extern const Operator kTopK;          // TOP_K
extern const Operator kDeltaNet;      // GATED_DELTA_NET
extern const Operator kStateGather;   // the GET_ROWS that reads recurrent state
extern const Operator kStatePutBack;  // the CPY that writes it
extern const Operator kConvInput;     // the CONCAT that feeds SSM_CONV
extern const Operator kConvolution;   // SSM_CONV
extern const Operator kRowwise;       // norms, activations and other operators on single rows

}  // namespace reprise::kernels
