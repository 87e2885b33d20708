// mtmd's own reader would decode a file of any size, and hand one that it does not know to ffmpeg.
#include "model/image_file.h"

#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>

namespace {

constexpr size_t kMostMegapixels = 64;

// A PNG's data can inflate to far more than its header says.
void* bounded_realloc(void* memory, size_t size) {
    constexpr size_t kMostBytesInAPixel = 9;
    return size > (kMostBytesInAPixel * kMostMegapixels << 20) ? nullptr : std::realloc(memory, size);
}

}  // namespace

#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_ONLY_GIF
#define STBI_ONLY_BMP
#define STBI_MALLOC(size) std::calloc(size, 1)  // a damaged JPEG can leave pixels unwritten
#define STBI_REALLOC bounded_realloc
#define STBI_FREE std::free
#include <stb/stb_image.h>

namespace reprise::model {

mtmd::bitmap_ptr outline_of(const ImageFile& file) {
    constexpr int64_t kMostAspectRatio = 200;
    int width = 0;
    int height = 0;
    if (file.size() > INT32_MAX ||
        stbi_info_from_memory(file.data(), static_cast<int>(file.size()), &width, &height, nullptr) == 0)
        throw std::invalid_argument("it is not a PNG, JPEG, GIF or BMP file");
    // A BMP's height is negative if its rows run from the top.
    const int64_t rows = std::abs(int64_t{height});
    const std::string size = "it is " + std::to_string(width) + " by " + std::to_string(rows) + " pixels";
    if (width * rows > int64_t{kMostMegapixels << 20})
        throw std::invalid_argument(size + ", which is over " + std::to_string(kMostMegapixels) + " megapixels");
    if (width <= 0 || width > kMostAspectRatio * rows || rows > kMostAspectRatio * width)
        throw std::invalid_argument(size + "; one side can be at most 200 times the other");
    return mtmd::bitmap_ptr(mtmd_bitmap_init(width, rows, nullptr));
}

mtmd::bitmap_ptr decode(const ImageFile& file) {
    int width = 0;
    int height = 0;
    const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
        stbi_load_from_memory(file.data(), static_cast<int>(file.size()), &width, &height, nullptr, STBI_rgb),
        stbi_image_free);
    if (pixels == nullptr) throw std::invalid_argument("it is damaged or cut short");
    return mtmd::bitmap_ptr(mtmd_bitmap_init(width, height, pixels.get()));
}

}  // namespace reprise::model
