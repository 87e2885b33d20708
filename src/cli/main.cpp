#include <log.h>

#include <csignal>
#include <iostream>

#include "cli/commands.h"
#include "cli/suggestions.h"

namespace {

constexpr const char* kUsage = R"(Reprise runs GGUF language models, and does not compute a token twice.

usage: reprise COMMAND [FLAGS]

  serve      an HTTP server, in place of llama-server
  complete   one completion or a chat in the terminal, in place of llama-completion
  cache      list, check, prune or clear the prompts kept on disk
  verify     check, on your model and hardware, that the cache does not change an answer

`reprise COMMAND --help` lists a command's flags, and `reprise --version` names the release.
)";

int run(const std::string& command, const reprise::cli::Arguments& arguments) {
    if (command == "serve") return reprise::cli::serve(arguments);
    if (command == "complete") return reprise::cli::complete(arguments);
    if (command == "verify") return reprise::cli::verify(arguments);
    if (command == "cache") return reprise::cli::manage_cache(arguments);
    if (command == "--suggest") return reprise::cli::suggest(arguments, run);
    if (command == "--version") {
        std::cout << "reprise " REPRISE_VERSION " (llama.cpp " REPRISE_LLAMA_RELEASE ")\n";
        return 0;
    }
    const bool asked = command == "--help" || command == "-h";
    (asked ? std::cout : std::cerr) << kUsage;
    return asked ? 0 : 2;
}

}  // namespace

int main(int argc, char** argv) {
    // Going over a limit on file size is then a failed write, like a full disk.
    std::signal(SIGXFSZ, SIG_IGN);
    try {
        const int status = run(argc > 1 ? argv[1] : "", {argv + std::min(argc, 2), argv + argc});
        common_log_flush(common_log_main());
        return status;
    } catch (const std::exception& error) {
        common_log_flush(common_log_main());
        std::cerr << "reprise: " << error.what() << '\n';
        return 1;
    }
}
