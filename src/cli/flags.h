// llama.cpp's command line, plus our own flags. Its parser cannot be extended, so ours are taken out first.
#pragma once

#include <common.h>

#include <filesystem>
#include <optional>
#include <set>

#include "cli/arguments.h"
#include "model/model.h"

namespace reprise::cli {

struct Flags {
    common_params params;
    std::set<std::string> given;  // every spelling of each llama.cpp flag that was given

    std::optional<size_t> cache_ram;  // in bytes
    std::optional<size_t> cache_disk;
    std::filesystem::path cache_dir;
    model::ModelOptions model;
};

// Downloads the model if the flags ask for that. Nothing if they only asked for help, which it has printed.
// Throws std::invalid_argument for a flag that is unknown, malformed or not implemented.
std::optional<Flags> parse_flags(const Arguments& arguments, llama_example example, std::string_view usage);

// Text from a file, without the byte order mark and carriage returns that an editor may have added. Throws
// std::invalid_argument if it is not UTF-8.
std::string as_typed(std::string text);

// For commands that load no model.
std::filesystem::path default_cache_dir();

}  // namespace reprise::cli
