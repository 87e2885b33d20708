// A model that turns texts into vectors, one text at a time and with no cache: most such models attend both ways, so
// nothing of a shared prefix could be reused. Thread-safe.
#pragma once

#include <common.h>

#include <mutex>
#include <vector>

namespace reprise::model {

class Embedder {
public:
    // Throws std::runtime_error.
    explicit Embedder(common_params& params);

    const llama_model& description() const { return *loaded_->model(); }
    size_t capacity() const;  // in tokens
    bool pools() const { return llama_pooling_type(loaded_->context()) != LLAMA_POOLING_TYPE_NONE; }

    // One vector, scaled by `norm` as for --embd-normalize; or, without pooling, one for each token, as they are.
    std::vector<std::vector<float>> embed(const llama_tokens& tokens, int norm);

private:
    common_init_result_ptr loaded_;
    std::mutex mutex_;
};

}  // namespace reprise::model
