// What the server says about itself.
#include <build-info.h>
#include <server-task.h>

#include <ctime>

#include "api/service.h"

namespace reprise::api {
namespace {

bool takes_images(const Service& service) { return service.generates() && service.renderer().takes_images(); }

}  // namespace

void health(const Exchange& exchange) { exchange.reply({{"status", "ok"}}); }

void properties(const Exchange& exchange) {
    const Service& service = exchange.service;
    const auto text_of = [&](llama_token token) {
        return token == LLAMA_TOKEN_NULL ? "" : common_token_to_piece(&service.vocabulary(), token);
    };
    task_params defaults;
    defaults.sampling = service.params.sampling;
    json all = {
        {"model_alias", service.model_name()},
        {"model_path", service.params.model.path},
        {"default_generation_settings", {{"params", defaults.to_json(true)}, {"n_ctx", service.capacity()}}},
        {"total_slots", service.generates() ? service.model().sequences() : 1},
        {"modalities", {{"vision", takes_images(service)}, {"video", false}, {"audio", false}}},
        {"endpoint_slots", service.params.endpoint_slots},
        {"endpoint_metrics", service.params.endpoint_metrics},
        {"bos_token", text_of(llama_vocab_bos(&service.vocabulary()))},
        {"eos_token", text_of(llama_vocab_eos(&service.vocabulary()))},
        {"build_info", llama_build_info()},
        {"is_sleeping", false},
    };
    if (service.generates()) {
        all["chat_template"] = common_chat_templates_source(&service.renderer().templates());
        all["chat_template_caps"] = common_chat_templates_get_caps(&service.renderer().templates());
        all["exact"] = service.model().is_exact();
        all["guarantee"] = service.model().guarantee();
    }
    exchange.reply(all);
}

void list_models(const Exchange& exchange) {
    const Service& service = exchange.service;
    const llama_model* model = &service.description();
    const std::string name = service.model_name();
    const common_json meta = {
        {"vocab_type", llama_vocab_type(&service.vocabulary())},
        {"n_vocab", llama_vocab_n_tokens(&service.vocabulary())},
        {"n_ctx", service.capacity()},
        {"n_ctx_train", llama_model_n_ctx_train(model)},
        {"n_embd", llama_model_n_embd(model)},
        {"n_params", llama_model_n_params(model)},
        {"size", llama_model_size(model)},
    };
    const common_json for_openai = {
        {"id", name},
        {"aliases", service.params.model_alias},
        {"tags", service.params.model_tags},
        {"status", {{"value", "loaded"}}},
        {"architecture", server_model_architecture_json(takes_images(service), false, false, {"text"})},
        {"object", "model"},
        {"created", std::time(nullptr)},
        {"owned_by", "llamacpp"},
        {"meta", meta},
    };
    const common_json for_ollama = {
        {"name", name},
        {"model", name},
        {"type", "model"},
        {"capabilities",
         takes_images(service) ? common_json::array({"completion", "multimodal"}) : common_json::array({"completion"})},
        {"details", {{"format", "gguf"}}},
    };
    exchange.reply(
        {{"object", "list"}, {"data", common_json::array({for_openai})}, {"models", common_json::array({for_ollama})}});
}

}  // namespace reprise::api
