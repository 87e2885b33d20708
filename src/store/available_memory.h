#pragma once

#include <cstddef>
#include <filesystem>

namespace reprise::store {

// The bytes that this process could still take: what the machine has available, or less if its cgroup, or one above
// that, is closer to a limit. File pages count as available, a mapped model's too. Tests give another `root`.
size_t available_memory(const std::filesystem::path& root = "/");

}  // namespace reprise::store
