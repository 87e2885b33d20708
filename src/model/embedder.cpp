#include "model/embedder.h"

#include <algorithm>
#include <stdexcept>

#include "model/loading.h"

namespace reprise::model {

Embedder::Embedder(common_params& params) {
    params.n_parallel = 1;
    // A text is pooled within one batch.
    params.n_batch = params.n_ubatch;
    loaded_ = load_with_our_kernels(params);
    if (llama_pooling_type(loaded_->context()) == LLAMA_POOLING_TYPE_RANK)
        throw std::runtime_error("reranking is not implemented");
}

size_t Embedder::capacity() const {
    const llama_context* context = loaded_->context();
    return std::min<size_t>(
        {llama_n_ubatch(context), llama_n_ctx(context), static_cast<size_t>(llama_model_n_ctx_train(&description()))});
}

std::vector<std::vector<float>> Embedder::embed(const llama_tokens& tokens, int norm) {
    const std::scoped_lock lock(mutex_);
    llama_context* context = loaded_->context();
    if (llama_memory_t memory = llama_get_memory(context)) llama_memory_clear(memory, false);
    common_batch batch(context);
    for (const llama_token token : tokens) batch.add(token, batch.size(), 0, true);
    if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get()) != 0)
        throw std::runtime_error("the model failed to compute a batch");

    const int width = llama_model_n_embd_out(&description());
    std::vector<std::vector<float>> vectors(pools() ? 1 : tokens.size(), std::vector<float>(width));
    for (int i = 0; i < std::ssize(vectors); ++i) {
        const float* values = pools() ? llama_get_embeddings_seq(context, 0) : llama_get_embeddings_ith(context, i);
        if (values == nullptr) throw std::runtime_error("the model gave no embedding");
        common_embd_normalize(values, vectors[i].data(), width, pools() ? norm : -1);
    }
    return vectors;
}

}  // namespace reprise::model
