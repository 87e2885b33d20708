#include "model/identity.h"

#include <llama-context.h>
#include <llama-model.h>

#include <array>
#include <sstream>

#include "kernels/isa.h"

namespace reprise::model {
namespace {

// Raise with any change to the bytes of a row or a snapshot.
constexpr int kLayoutVersion = 1;

// Split files are named NAME-00001-of-00008.gguf.
std::vector<std::filesystem::path> weight_files(const std::string& first) {
    constexpr std::string_view kFirstOf = "-00001-of-";
    const size_t at = first.rfind(kFirstOf);
    std::array<char, 4096> path = {};
    const auto count =
        at == std::string::npos ? 0 : static_cast<int>(std::strtol(&first[at + kFirstOf.size()], nullptr, 10));
    std::vector<std::filesystem::path> files = {first};
    for (int part = 1; part < count; ++part) {
        llama_split_path(path.data(), path.size(), first.substr(0, at).c_str(), part, count);
        if (std::filesystem::exists(path.data())) files.emplace_back(path.data());
    }
    return files;
}

void describe(std::ostream& out, const llama_model_kv_override& override) {
    out << override.key << '=';
    switch (override.tag) {
        case LLAMA_KV_OVERRIDE_TYPE_INT: out << override.val_i64; break;
        case LLAMA_KV_OVERRIDE_TYPE_FLOAT: out << override.val_f64; break;
        case LLAMA_KV_OVERRIDE_TYPE_BOOL: out << override.val_bool; break;
        case LLAMA_KV_OVERRIDE_TYPE_STR: out << override.val_str; break;
    }
}

}  // namespace

store::Digest state_identity(const Model& model, const common_params& params,
                             const std::filesystem::path& memo_folder) {
    const llama_model& weights = model.description();
    const llama_cparams& context = model.context().get_cparams();
    std::ostringstream out;
    const auto line = [&](const auto&... values) { ((out << values << ' '), ...) << '\n'; };
    out << std::hexfloat;

    line(REPRISE_LLAMA_RELEASE, kernels::kArithmeticVersion, kLayoutVersion, kernels::name_of(kernels::active_isa()));
    for (const auto& file : weight_files(params.model.path)) line(store::content_hash(file, memo_folder));
    for (const llama_model_kv_override& override : params.kv_overrides) {
        if (override.key[0] != '\0') describe(out, override);
    }
    for (const common_adapter_lora_info& adapter : params.lora_adapters)
        line("lora", store::content_hash(adapter.path, memo_folder), adapter.scale);
    for (const common_control_vector_load_info& vector : params.control_vectors) {
        line("control", store::content_hash(vector.fname, memo_folder), vector.strength,
             params.control_vector_layer_start, params.control_vector_layer_end);
    }
    if (model.draft_model() != nullptr && model.draft_model()->has_memory()) {
        const common_params_speculative_draft& draft = params.speculative.draft;
        line("drafter", draft.cache_type_k, draft.cache_type_v, model.draft_model()->is_head());
        if (params.speculative.has_dft()) {
            for (const auto& file : weight_files(draft.mparams.path)) line(store::content_hash(file, memo_folder));
        }
    }
    line(model.chunk(), params.cache_type_k, params.cache_type_v, context.flash_attn,
         std::getenv("LLAMA_ATTN_ROT_DISABLE") != nullptr);
    line(context.rope_scaling_type, context.rope_freq_base, context.rope_freq_scale, context.n_ctx_orig_yarn,
         context.yarn_ext_factor, context.yarn_attn_factor, context.yarn_beta_fast, context.yarn_beta_slow);
    // LongRoPE has one set of factors for contexts beyond the trained length and one for the rest.
    const bool has_long_rope =
        std::ranges::any_of(weights.layers, [](const llama_layer& layer) { return layer.rope_long != nullptr; });
    line(has_long_rope && context.n_ctx_seq > weights.hparams.n_ctx_orig_yarn);
    for (const llama_device& device : weights.devices) {
        line(ggml_backend_dev_name(device.dev), ggml_backend_dev_description(device.dev), context.offload_kqv,
             context.op_offload);
    }
    if (model.uses_devices()) {
        for (const auto& [name, tensor] : weights.tensors_by_name) {
            line(name, tensor->buffer == nullptr || ggml_backend_buffer_is_host(tensor->buffer)
                           ? "host"
                           : ggml_backend_buffer_name(tensor->buffer));
        }
    }
    return store::digest_of(out.str());
}

store::Digest vocabulary_identity(const Model& model) {
    std::string pieces;
    for (llama_token token = 0; token < llama_vocab_n_tokens(&model.vocabulary()); ++token) {
        pieces.append(llama_vocab_get_text(&model.vocabulary(), token)).push_back('\0');
    }
    return store::digest_of(pieces);
}

}  // namespace reprise::model
