// Reading a command line, for the flags that llama.cpp's parser does not know.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace reprise::cli {

using Arguments = std::vector<std::string>;

class ArgumentReader {
public:
    // `arguments` must outlive it.
    explicit ArgumentReader(const Arguments& arguments) : rest_(arguments) {}

    // Moves on to the next word that is not a flag's value. False at the end.
    bool next();
    const std::string& word() const { return word_; }
    // Takes a value for that word. Throws std::invalid_argument if there is none.
    const std::string& value();

private:
    std::span<const std::string> rest_;
    std::string word_;
};

// Both throw std::invalid_argument, naming the flag. The second takes MiB, or -1 for no limit, and gives bytes.
size_t parse_count(const std::string& flag, const std::string& value, const std::string& of_what);
size_t parse_mebibytes(const std::string& flag, const std::string& value);

// Empty if it is not set.
std::string environment_variable(const char* name);

}  // namespace reprise::cli
