// What the server says about itself.
#include <ctime>

#include "api/service.h"

namespace reprise::api {

void health(const Exchange& exchange) { exchange.reply({{"status", "ok"}}); }

void properties(const Exchange& exchange) {
    const Service& service = exchange.service;
    exchange.reply({
        {"model_alias", service.model_name()},
        {"total_slots", service.model.sequences()},
        {"default_generation_settings", {{"n_ctx", service.model.capacity()}}},
        {"exact", service.model.is_exact()},
        {"guarantee", service.model.guarantee()},
    });
}

void list_models(const Exchange& exchange) {
    const Service& service = exchange.service;
    const llama_model* model = &service.model.description();
    const std::string name = service.model_name();
    const common_json meta = {
        {"vocab_type", llama_vocab_type(&service.model.vocabulary())},
        {"n_vocab", llama_vocab_n_tokens(&service.model.vocabulary())},
        {"n_ctx", service.model.capacity()},
        {"n_ctx_train", llama_model_n_ctx_train(model)},
        {"n_embd", llama_model_n_embd(model)},
        {"n_params", llama_model_n_params(model)},
        {"size", llama_model_size(model)},
    };
    const common_json for_openai = {
        {"id", name},
        {"aliases", service.params.model_alias},
        {"object", "model"},
        {"created", std::time(nullptr)},
        {"owned_by", "llamacpp"},
        {"meta", meta},
    };
    const common_json for_ollama = {
        {"name", name},
        {"model", name},
        {"type", "model"},
        {"capabilities", common_json::array({"completion"})},
        {"details", {{"format", "gguf"}}},
    };
    exchange.reply(
        {{"object", "list"}, {"data", common_json::array({for_openai})}, {"models", common_json::array({for_ollama})}});
}

}  // namespace reprise::api
