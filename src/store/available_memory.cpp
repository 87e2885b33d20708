#include "store/available_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>

namespace reprise::store {
namespace {

namespace fs = std::filesystem;

// The number after `label` at the start of a line. A limit of "max" is no number.
std::optional<size_t> number_in(const fs::path& file, const std::string& label = "") {
    std::ifstream lines(file);
    for (std::string line; std::getline(lines, line);) {
        size_t number = 0;
        if (line.starts_with(label) && std::istringstream(line.substr(label.size())) >> number) return number;
    }
    return std::nullopt;
}

struct Controller {
    const char* line;  // what comes before the group's path in /proc/self/cgroup
    const char* mount;
    const char* limit;
    const char* anonymous;
};

constexpr Controller kControllers[] = {
    {"0::", "sys/fs/cgroup", "memory.max", "anon "},
    {"0::", "sys/fs/cgroup", "memory.high", "anon "},
    {":memory:", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "},
};

}  // namespace

size_t available_memory(const fs::path& root) {
    const size_t half_of_physical = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 2;
    size_t available = number_in(root / "proc/meminfo", "MemAvailable:").value_or(half_of_physical >> 10) << 10;
    std::ifstream groups(root / "proc/self/cgroup");
    for (std::string line; std::getline(groups, line);) {
        for (const Controller& controller : kControllers) {
            if (line.find(controller.line) == std::string::npos) continue;
            for (fs::path group = line.substr(line.find('/') + 1);; group = group.parent_path()) {
                const fs::path folder = root / controller.mount / group;
                if (const auto limit = number_in(folder / controller.limit)) {
                    const size_t used = number_in(folder / "memory.stat", controller.anonymous).value_or(0);
                    available = std::min(available, *limit - std::min(*limit, used));
                }
                if (group.empty()) break;
            }
        }
    }
    return available;
}

}  // namespace reprise::store
