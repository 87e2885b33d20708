#include "chat/image_parts.h"

#include <stdexcept>
#include <string>

#include "chat/adapt.h"

namespace reprise::chat {
namespace {

std::string checked_url(const common_json& image, ImagePolicy policy) {
    if (!policy.takes_images)
        throw std::invalid_argument("image input is not supported unless the server is started with --mmproj");
    std::string url = image.is_object() ? image.value("url", "") : image.get<std::string>();
    if (url.starts_with("file://")) {
        if (policy.takes_files) return url;
        throw std::invalid_argument("file:// images need the server to be started with --media-path");
    }
    const size_t data = url.starts_with("data:") ? url.find(',') + 1 : 0;
    if (url.find(':', data) != std::string::npos)
        throw std::invalid_argument("an image must come inline, as a base64 data: URL; this server fetches none");
    if (data > 0 && !std::string_view(url).substr(0, data).ends_with(";base64,"))
        throw std::invalid_argument("an image's data: URL must be in base64");
    // The type is told from the content. The base64 command breaks lines, and the decoder would stop at the first.
    url.replace(0, data, "data:image/*;base64,");
    std::erase_if(url, [](char letter) { return letter == '\n' || letter == '\r'; });
    return url;
}

}  // namespace

void check_image_parts(common_json& messages, ImagePolicy policy) {
    for_each_part(messages, "image_url",
                  [&](common_json& part) { part["image_url"] = {{"url", checked_url(part.at("image_url"), policy)}}; });
}

}  // namespace reprise::chat
