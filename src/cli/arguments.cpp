#include "cli/arguments.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <stdexcept>

namespace reprise::cli {

bool ArgumentReader::next() {
    if (rest_.empty()) return false;
    word_ = value();
    return true;
}

const std::string& ArgumentReader::value() {
    if (rest_.empty()) throw std::invalid_argument(word_ + " needs a value");
    const std::string& taken = rest_.front();
    rest_ = rest_.subspan(1);
    return taken;
}

size_t parse_count(const std::string& flag, const std::string& value, const std::string& of_what) {
    size_t count = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), count);
    if (error != std::errc() || end != value.data() + value.size())
        throw std::invalid_argument(flag + " takes a whole number of " + of_what + ", not '" + value + "'");
    return count;
}

size_t parse_mebibytes(const std::string& flag, const std::string& value) {
    constexpr size_t kNoLimit = size_t{1} << 40;  // MiB
    return (value == "-1" ? kNoLimit : std::min(parse_count(flag, value, "MiB, or -1 for no limit"), kNoLimit)) << 20;
}

std::string environment_variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

}  // namespace reprise::cli
