// Scratch folders, and the damage that files really suffer.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <set>
#include <string>

#include "store/file.h"

namespace reprise::test {

namespace fs = std::filesystem;

class ScratchFolder : public store::TemporaryFolder {
public:
    fs::path operator/(const fs::path& name) const { return path() / name; }

    // At any depth.
    std::set<fs::path> files(const std::string& extension) const {
        std::set<fs::path> found;
        for (const auto& entry : fs::recursive_directory_iterator(path())) {
            if (entry.path().extension() == extension) found.insert(entry.path());
        }
        return found;
    }
};

inline std::string read_file(const fs::path& path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

inline void write_file(const fs::path& path, const std::string& content) {
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << content;
}

// Never the same as `content`, which must not be empty.
inline std::string damaged(std::string content, std::mt19937& random) {
    const std::string original = content;
    while (content == original) {
        // Half of the time near the start, where the framing is densest.
        const size_t at = random() % (random() % 2 == 0 ? std::min<size_t>(content.size(), 200) : content.size());
        const size_t length = std::min<size_t>(1 + random() % 600, content.size() - at);
        switch (random() % 5) {
            case 0: content[at] = static_cast<char>(content[at] ^ (1 << random() % 8)); break;
            case 1: content.resize(at); break;
            case 2: content.replace(at, length, length, random() % 2 == 0 ? '\0' : '\xff'); break;
            case 3: content.erase(at, length); break;
            default: content.replace(at, length, original, random() % (original.size() - length + 1), length); break;
        }
    }
    return content;
}

// More rounds than CI runs, for `REPRISE_ROUNDS=100 make unit-tests`.
inline unsigned rounds(unsigned usual) {
    const char* factor = std::getenv("REPRISE_ROUNDS");
    return usual * (factor != nullptr ? std::stoul(factor) : 1);
}

}  // namespace reprise::test
