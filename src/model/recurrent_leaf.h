// llama.cpp's recurrent memory, as a snapshot: a sequence's position, then its row of each state tensor.
#pragma once

#include <llama-memory-recurrent.h>

#include <vector>

#include "model/memory.h"

namespace reprise::model {

class RecurrentLeaf {
public:
    explicit RecurrentLeaf(llama_memory_recurrent& memory);
    RecurrentLeaf(const RecurrentLeaf&) = delete;
    RecurrentLeaf& operator=(const RecurrentLeaf&) = delete;

    size_t bytes() const { return bytes_; }
    const llama_memory_i& memory() const { return memory_; }
    void copy_out(Sequence sequence, std::span<std::byte> snapshot) const;
    void restore(Sequence sequence, std::span<const std::byte> snapshot);
    void set_taps(const Positions& positions, size_t length, std::span<const kernels::Tap> taps);

private:
    struct Field {
        ggml_tensor* tensor;
        kernels::TapPoint point;
    };

    llama_memory_recurrent& memory_;
    size_t bytes_;
    std::vector<Field> fields_;  // never resized once the tensors point into it
    std::vector<kernels::Tap> taps_;
};

}  // namespace reprise::model
