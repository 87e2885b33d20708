// llama-server's code fetches any URL that a message names, so it is given only those that have been checked here.
#pragma once

#include <json.h>

namespace reprise::chat {

struct ImagePolicy {
    bool takes_images = false;
    bool takes_files = false;  // from --media-path
};

// Leaves each image part with a data: or file:// URL, or throws std::invalid_argument.
void check_image_parts(common_json& messages, ImagePolicy policy);

}  // namespace reprise::chat
