// The door to the batch-invariant CPU kernels: how to turn them on, and what they must be told about a model's memory.
//
// Annotations hang on a memory tensor's `extra` field, which host buffers leave unused. The caller owns them, keeps
// them alive as long as the tensor, and changes them only between graph runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

struct ggml_tensor;

namespace reprise::kernels {

// Part of the cache's identity. Raise it with any change that alters a bit of any result.
constexpr int kArithmeticVersion = 2;

// Replaces ggml's CPU operators with ours and removes its weight repacking. Call before a model is loaded.
void install();

// Hands the operators back to ggml, or takes them again, for comparisons. Call while no graph is running.
void set_enabled(bool enabled);

// Where a cached key stands in its text. Attention sums in this order, which, unlike the order of cells, does not
// depend on what the cache held before.
struct KeyPlace {
    int32_t sequence = -1;  // negative for an empty cell
    int32_t index = 0;
};

class KeyOrder {
public:
    virtual ~KeyOrder() = default;
    virtual KeyPlace place_of(int32_t cell) const = 0;
};

// A request to copy recurrent state out in the middle of a batch, so that a snapshot need not end the batch.
// It is honoured only in batches of one sequence.
struct Tap {
    int32_t tokens = 0;  // after this many tokens of the batch
    std::byte* snapshot = nullptr;
};

struct TapPoint {
    const std::vector<Tap>* taps = nullptr;  // in ascending order
    size_t offset = 0;                       // of this tensor's row in a snapshot
};

// Both do nothing to a tensor in device memory, which these kernels never see.
void annotate(ggml_tensor& keys, const KeyOrder& order);
void annotate(ggml_tensor& state, const TapPoint& point);

}  // namespace reprise::kernels
