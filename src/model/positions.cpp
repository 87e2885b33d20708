#include "model/positions.h"

#include <algorithm>

namespace reprise::model {

Axes Positions::axes_of(size_t index) const {
    const auto next = std::ranges::upper_bound(images_, index, {}, &ImagePlace::first);
    if (next == images_.begin()) return {static_cast<llama_pos>(index)};
    const ImagePlace& image = *std::prev(next);
    if (index < image.end()) return image.axes[index - image.first];
    return {image.after + static_cast<llama_pos>(index - image.end())};
}

size_t Positions::index_among_images(const Axes& axes) const {
    const auto next =
        std::ranges::upper_bound(images_, axes[0], {}, [](const ImagePlace& image) { return image.axes.front()[0]; });
    if (next == images_.begin()) return axes[0];
    const ImagePlace& image = *std::prev(next);
    if (axes[0] >= image.after) return image.end() + (axes[0] - image.after);
    const auto sharing = std::ranges::equal_range(image.axes, axes[0], {}, [](const Axes& key) { return key[0]; });
    const auto key = std::ranges::lower_bound(sharing.begin(), sharing.end() - 1, std::pair(axes[1], axes[2]), {},
                                              [](const Axes& other) { return std::pair(other[1], other[2]); });
    return image.first + (key - image.axes.begin());
}

}  // namespace reprise::model
