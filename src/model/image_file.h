// Reads PNG, JPEG, GIF and BMP files. Both functions throw std::invalid_argument, saying what is wrong.
#pragma once

#include <mtmd.h>

#include <cstdint>
#include <vector>

namespace reprise::model {

using ImageFile = std::vector<uint8_t>;

// Reads only the header, and gives a bitmap that has a size and no pixels.
mtmd::bitmap_ptr outline_of(const ImageFile& file);
// For a file that outline_of() has accepted.
mtmd::bitmap_ptr decode(const ImageFile& file);

}  // namespace reprise::model
