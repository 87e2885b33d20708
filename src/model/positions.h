// Where each key of a sequence stands for RoPE. Under M-RoPE the keys of an image share a few positions, so after one
// a key's position is no longer its index.
#pragma once

#include <llama.h>

#include <array>
#include <cstddef>
#include <vector>

namespace reprise::model {

using Axes = std::array<llama_pos, 4>;  // the position, y, x, and one that few models use

struct ImagePlace {
    size_t first = 0;        // the index of its first key
    llama_pos after = 0;     // the position of the key that follows it
    std::vector<Axes> axes;  // [keys], strictly ascending in the first three

    size_t end() const { return first + axes.size(); }
};

class Positions {
public:
    Positions() = default;
    // `images` ascend.
    explicit Positions(std::vector<ImagePlace> images) : images_(std::move(images)) {}

    // Text has only the first.
    Axes axes_of(size_t index) const;
    llama_pos position_of(size_t index) const { return axes_of(index)[0]; }
    // `y` and `x` count only where keys share a position.
    size_t index_of(llama_pos position, llama_pos y, llama_pos x) const {
        return images_.empty() ? position : index_among_images({position, y, x});
    }

private:
    size_t index_among_images(const Axes& axes) const;

    std::vector<ImagePlace> images_;
};

// For each sequence.
using PositionTable = std::vector<Positions>;

}  // namespace reprise::model
