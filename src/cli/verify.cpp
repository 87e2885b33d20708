// `reprise verify`: checks the guarantee on the user's own model and hardware.
#include <cstdio>

#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "cli/runtime.h"
#include "engine/self_check.h"
#include "store/file.h"

namespace reprise::cli {

int verify(const Arguments& arguments) {
    std::optional<Flags> flags = parse_flags(arguments, LLAMA_EXAMPLE_SERVER,
                                             "usage: reprise verify -m MODEL.gguf [the flags that you give to serve]");
    if (!flags) return 0;
    constexpr int kEnoughContext = 8192;
    if (flags->params.n_ctx == 0) flags->params.n_ctx = kEnoughContext;
    model::Model model = load_model(*flags);
    const store::TemporaryFolder folder;
    ProgressBar bar("checks");
    const auto results =
        engine::self_check(model, folder.path(), [&](size_t done, size_t total) { bar.show(done, total); });
    bar.clear();

    bool passed = true;
    std::printf("%-28s %-22s %s\n", "CHECK", "LOGITS", "TOKENS REUSED");
    for (const engine::CheckResult& result : results) {
        const std::string logits =
            result.identical ? "exact" : string_format("differ by %.3g", result.largest_difference);
        std::printf("%-28s %-22s %zu of %zu%s\n", result.name.c_str(), logits.c_str(), result.reused, result.prompt,
                    result.passed ? "" : "  FAILED");
        passed &= result.passed;
    }
    std::printf("\n%s: %s\n", passed ? "Holds" : "BROKEN", model.guarantee().c_str());
    return passed ? 0 : 1;
}

}  // namespace reprise::cli
