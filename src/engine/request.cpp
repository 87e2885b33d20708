#include "engine/request.h"

namespace reprise::engine {

std::string summary(const Stats& stats) {
    return string_format(
        "prompt of %zu tokens: %zu reused (%zu from memory, %zu from disk), %zu computed; first token after %.0f ms; "
        "%zu generated in %.0f ms",
        stats.prompt, stats.reused, stats.reused - stats.reused_from_disk, stats.reused_from_disk, stats.computed,
        static_cast<double>(stats.first_token - stats.submitted) / 1e3, stats.generated,
        static_cast<double>(stats.last_token - stats.first_token) / 1e3);
}

}  // namespace reprise::engine
