#include "cli/suggestions.h"

#include <algorithm>
#include <iostream>
#include <memory>
#include <set>
#include <sstream>

namespace reprise::cli {
namespace {

struct Vocabulary {
    std::set<std::string> names;  // of commands or actions
    std::set<std::string> flags = {"--help"};
};

std::string help_of(const std::string& command, Dispatch run) {
    std::ostringstream help;
    const auto restore = [](std::streambuf* buffer) { std::cout.rdbuf(buffer); };
    const std::unique_ptr<std::streambuf, decltype(restore)> original(std::cout.rdbuf(help.rdbuf()), restore);
    run(command, {"--help"});
    return help.str();
}

// A line of help is a name's if it is indented by two, and a flag's if it starts with a dash. Flags are also taken from
// other lines, but not from a flag's description, which may name some that Reprise lacks.
Vocabulary vocabulary_of(const std::string& help) {
    constexpr size_t kDescriptionColumn = 40;
    Vocabulary found;
    std::istringstream lines(help);
    for (std::string line; std::getline(lines, line);) {
        const size_t indent = line.find_first_not_of(' ');
        if (indent >= kDescriptionColumn) continue;
        if (indent == 2) found.names.insert(line.substr(indent, line.find(' ', indent) - indent));
        std::ranges::replace_if(
            line, [](char c) { return std::string_view("[]`,;").find(c) != std::string::npos; }, ' ');
        std::istringstream words(line);
        for (std::string word; words >> word;) {
            if (word.starts_with('-')) {
                found.flags.insert(word);
            } else if (line.starts_with('-')) {
                break;
            }
        }
    }
    return found;
}

}  // namespace

int suggest(const Arguments& words, Dispatch run) {
    if (words.empty()) return 2;
    Vocabulary known = vocabulary_of(help_of("--help", run));
    if (words.size() > 1) {
        if (!known.names.contains(words.front())) return 0;
        known = vocabulary_of(help_of(words.front(), run));
    }
    if (words.size() > 2) known.names.clear();
    for (const std::string& word : words.back().starts_with('-') ? known.flags : known.names) {
        if (word.starts_with(words.back())) std::cout << word << '\n';
    }
    return 0;
}

}  // namespace reprise::cli
