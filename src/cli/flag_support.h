// What Reprise does with each of llama.cpp's flags. A flag that is not listed is refused, so that a new release of
// llama.cpp cannot bring one that is silently ignored.
#pragma once

#include <arg.h>

#include <cstdint>

namespace reprise::cli {

enum class Support : uint8_t {
    works,
    needless,  // it tunes something that Reprise does not need tuned; accepted with a notice
    missing,
};

// `name` is the spelling that was used, which tells a switch's two forms apart.
Support support_for(const common_arg& option, std::string_view name);

}  // namespace reprise::cli
