#include "cli/runtime.h"

#include <log.h>

#include <algorithm>

#include "kernels/isa.h"
#include "model/identity.h"
#include "store/available_memory.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMiB = size_t{1} << 20;

common_params& with_required_settings(common_params& params) {
    constexpr int kDefaultSlots = 4;
    if (params.n_parallel < 0) params.n_parallel = kDefaultSlots;
    if (!model::has_device() && params.flash_attn_type == LLAMA_FLASH_ATTN_TYPE_DISABLED) {
        LOG_INF("--flash-attn off has no effect on the CPU, where Reprise has its own attention\n");
        params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    }
    return params;
}

// Mapped weights count as available memory, but would have to be read again if the cache took their place. A model
// larger than memory is being read again anyway, and gains most from a cache.
size_t default_memory_budget(const model::Model& model) {
    const size_t available = store::available_memory();
    const size_t beside_weights = available - std::min(available, model.weights_in_host_memory());
    return std::min(8192 * kMiB, std::max(beside_weights / 2, available / 16));
}

// A request that waits for a restart reads a whole conversation from disk at once. This is within any budget.
size_t memory_to_ready(const Flags& flags) {
    return std::min(256 * kMiB, flags.cache_ram.value_or(store::available_memory() / 8) / 8);
}

size_t default_disk_budget(const fs::path& folder) {
    std::error_code error;
    fs::path existing = fs::absolute(folder);
    while (!fs::exists(existing, error) && existing.has_relative_path()) existing = existing.parent_path();
    const fs::space_info space = fs::space(existing, error);
    return error ? 0 : std::min<size_t>(32768 * kMiB, space.available / 10);
}

size_t disk_budget_of(const Flags& flags) {
    return flags.cache_disk ? *flags.cache_disk : default_disk_budget(flags.cache_dir);
}

bool uses_files(const common_params& params) {
    return !params.slot_save_path.empty() || !params.path_prompt_cache.empty();
}

// Only then is it worth reading files through, to tell them from others.
bool keeps_state(const Flags& flags) { return disk_budget_of(flags) > 0 || uses_files(flags.params); }

std::unique_ptr<model::Projector> load_projector(const Flags& flags, const model::Model& model) {
    const std::string& path = flags.params.mmproj.path;
    if (path.empty()) return nullptr;
    try {
        return std::make_unique<model::Projector>(
            model, flags.params, chat::image_marker(),
            keeps_state(flags) ? store::content_hash(path, flags.cache_dir / "weights") : "");
    } catch (const std::runtime_error& error) {
        if (flags.given.contains("--mmproj") || flags.given.contains("--mmproj-url")) throw;
        LOG_WRN("serving text only, without the repository's projector: %s\n", error.what());
        return nullptr;
    }
}

engine::EngineOptions engine_options(const Flags& flags, model::Model& model) {
    const common_params& params = flags.params;
    engine::EngineOptions options;
    options.caches.memory_budget = flags.cache_ram ? *flags.cache_ram : default_memory_budget(model);
    const size_t disk_budget = disk_budget_of(flags);
    if (keeps_state(flags)) options.identity.state = model::state_identity(model, params, flags.cache_dir / "weights");
    if (uses_files(params)) options.identity.vocabulary = model::vocabulary_identity(model);
    if (disk_budget > 0) {
        options.caches.disk = {flags.cache_dir, disk_budget, options.identity.state,
                               fs::path(params.model.path).filename()};
    }

    LOG_INF("%s: %zu tokens of context in %d slots, %s kernels\n", params.model.get_name().c_str(), model.capacity(),
            model.sequences(), std::string(kernels::name_of(kernels::active_isa())).c_str());
    LOG_INF("cache: up to %zu MiB in memory and %zu MiB in %s\n", options.caches.memory_budget / kMiB,
            disk_budget / kMiB, flags.cache_dir.c_str());
    LOG_INF("%s\n", model.guarantee().c_str());
    return options;
}

}  // namespace

model::Model load_model(Flags& flags) { return model::Model(with_required_settings(flags.params), flags.model); }

Runtime::Runtime(Flags& flags)
    : ready(std::async(std::launch::async, store::Pages::touched, memory_to_ready(flags))),
      model(load_model(flags)),
      projector(load_projector(flags, model)),
      renderer(model.description(), flags.params, projector.get()),
      engine(model, engine_options(flags, model), ready.get()) {}

}  // namespace reprise::cli
