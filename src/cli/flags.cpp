#include "cli/flags.h"

#include <arg.h>
#include <log.h>
#include <pwd.h>
#include <server-common.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <map>

#include "cli/draft_flags.h"
#include "cli/flag_support.h"

namespace reprise::cli {
namespace {

struct OwnFlag {
    std::vector<std::string_view> names;
    const char* variable;
    void (*apply)(Flags& flags, const std::string& value);
};

const std::vector<OwnFlag>& own_flags() {
    static const std::vector<OwnFlag> all = {
        {{"--cache-ram", "-cram"},
         "LLAMA_ARG_CACHE_RAM",
         [](Flags& flags, const std::string& value) { flags.cache_ram = parse_mebibytes("--cache-ram", value); }},
        {{"--cache-disk"},
         "REPRISE_CACHE_DISK",
         [](Flags& flags, const std::string& value) { flags.cache_disk = parse_mebibytes("--cache-disk", value); }},
        {{"--cache-dir"}, "REPRISE_CACHE_DIR", [](Flags& flags, const std::string& value) { flags.cache_dir = value; }},
    };
    return all;
}

constexpr const char* kOwnHelp = R"(The cache:
-cram, --cache-ram MIB                  the most memory to use; -1 for no limit (default: half of what the model
                                        leaves free, at most 8192)
--cache-disk MIB                        the most disk space to use; 0 keeps nothing on disk (default: a tenth of the
                                        free space, at most 32768)
--cache-dir DIR                         where to keep it (default: $XDG_CACHE_HOME/reprise, or ~/.cache/reprise)
--exact                                 on a GPU, give the same logits bit for bit, as the CPU always does: one
                                        request at a time, and reuse only in whole batches of -ub tokens

From llama.cpp:
)";

const OwnFlag* find_own(std::string_view name) {
    const auto found = std::ranges::find_if(
        own_flags(), [&](const OwnFlag& flag) { return std::ranges::count(flag.names, name) > 0; });
    return found != own_flags().end() ? &*found : nullptr;
}

void print_help(std::string_view usage, const std::vector<common_arg>& options) {
    std::cout << usage << "\n\n" << kOwnHelp;
    for (const common_arg& option : options) {
        if (support_for(option, option.args.front()) == Support::works && find_own(option.args.front()) == nullptr) {
            std::cout << option.to_string();
        }
    }
}

void admit(Flags& flags, const common_arg& option, std::string_view spelling, const std::string& shown) {
    const Support support = support_for(option, spelling);
    if (support == Support::missing) throw std::invalid_argument(shown + " is not implemented");
    if (support == Support::needless) LOG_INF("%s has no effect: Reprise does not need it\n", shown.c_str());
    flags.given.insert(option.args.begin(), option.args.end());
}

void read_environment(Flags& flags, const std::vector<common_arg>& options) {
    for (const OwnFlag& flag : own_flags()) {
        if (const char* value = std::getenv(flag.variable)) flag.apply(flags, value);
    }
    for (const common_arg& option : options) {
        std::string value;
        if (find_own(option.args.front()) != nullptr || !option.get_value_from_env(value)) continue;
        const bool is_off =
            (option.handler_void != nullptr || option.handler_bool != nullptr) && !common_arg_utils::is_truthy(value);
        if (is_off && option.args_neg.empty()) continue;
        admit(flags, option, is_off ? option.args_neg.front() : option.args.front(),
              std::string(option.args.back()) + " (from " + option.env + ")");
    }
}

// Returns the words for llama.cpp's parser.
Arguments read_arguments(Flags& flags, const Arguments& arguments, const std::vector<common_arg>& options) {
    std::map<std::string, const common_arg*> by_name;
    for (const common_arg& option : options) {
        for (const std::string& name : option.get_args()) by_name[name] = &option;
    }
    Arguments passed = {"reprise"};
    for (ArgumentReader reader(arguments); reader.next();) {
        std::string name = reader.word();
        if (name.starts_with("--")) std::ranges::replace(name, '_', '-');
        if (name == "--exact") {
            flags.model.exact = true;
            continue;
        }
        if (const OwnFlag* own = find_own(name)) {
            own->apply(flags, reader.value());
            continue;
        }
        if (!by_name.contains(name)) throw std::invalid_argument("unknown flag " + name + "; see --help");
        const common_arg& option = *by_name[name];
        admit(flags, option, name, name);
        passed.push_back(name);
        if (option.handler_void == nullptr && option.handler_bool == nullptr) passed.push_back(reader.value());
        if (option.handler_str_str != nullptr) passed.push_back(reader.value());
    }
    return passed;
}

}  // namespace

std::optional<Flags> parse_flags(const Arguments& arguments, llama_example example, std::string_view usage) {
    common_init();
    Flags flags;
    const std::vector<common_arg> options = common_params_parser_init(flags.params, example).options;
    read_environment(flags, options);
    Arguments passed = read_arguments(flags, arguments, options);
    if (flags.given.contains("--help")) {
        print_help(usage, options);
        return std::nullopt;
    }
    if (flags.cache_dir.empty()) flags.cache_dir = default_cache_dir();

    common_params& params = flags.params;
    // `complete` then makes the same prompts as `serve`, and the two share their cache.
    if (!flags.given.contains("--jinja")) passed.insert(passed.begin() + 1, "--jinja");
    std::vector<char*> words;
    for (std::string& word : passed) words.push_back(word.data());
    if (!common_params_parse(static_cast<int>(words.size()), words.data(), params, example)) {
        throw std::invalid_argument("the command line is not valid; see --help");
    }
    if (!flags.given.contains("--binary-file")) params.prompt = as_typed(params.prompt);
    params.system_prompt = as_typed(params.system_prompt);
    params.chat_template = as_typed(params.chat_template);
    for (std::string& key : params.api_keys) key = as_typed(key);
    const bool wants_keys = flags.given.contains("--api-key") || flags.given.contains("--api-key-file");
    if (wants_keys && params.api_keys.empty())
        throw std::invalid_argument("no API key was given, so anyone would get in");
    if (params.embedding && (!params.mmproj.empty() || params.speculative.has_dft()))
        throw std::invalid_argument("--embeddings cannot be used with --mmproj or a draft model");
    params.no_mmproj |= params.embedding;
    // For the server, the parser leaves downloading to the caller.
    if (example == LLAMA_EXAMPLE_SERVER) {
        common_models_handler models = common_models_handler_init(params, example);
        common_models_handler_apply(models, params);
    }
    if (params.model.path.empty()) throw std::invalid_argument("give a model with -m FILE or -hf REPOSITORY");
    settle_drafting(flags);
    return flags;
}

std::string as_typed(std::string text) {
    // UTF-16 with no byte order mark can be valid UTF-8, but for its zeros.
    if (!is_valid_utf8(text) || text.find('\0') != std::string::npos)
        throw std::invalid_argument("a text is in UTF-16 or another encoding, or has a NUL; save it as UTF-8");
    if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
    string_replace_all(text, "\r\n", "\n");
    // The rest of a last line's ending, which llama.cpp has taken off.
    if (text.ends_with('\r')) text.pop_back();
    return text;
}

std::filesystem::path default_cache_dir() {
    const auto variable = [](const char* name) { return std::filesystem::path(environment_variable(name)); };
    if (!variable("REPRISE_CACHE_DIR").empty()) return variable("REPRISE_CACHE_DIR");
    if (variable("XDG_CACHE_HOME").is_absolute()) return variable("XDG_CACHE_HOME") / "reprise";
    if (const passwd* user = getpwuid(getuid()); variable("HOME").empty() && user != nullptr)
        return std::filesystem::path(user->pw_dir) / ".cache/reprise";
    return variable("HOME") / ".cache/reprise";
}

}  // namespace reprise::cli
