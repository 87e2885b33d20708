// What the routes work with, and the routes themselves. Each runs on one of the HTTP server's threads, and reports a
// failure by throwing; errors.h turns that into a reply.
#pragma once

#include <common.h>
#include <json.h>

#include <string>

#include "api/adapters.h"
#include "api/explainer.h"
#include "api/metrics.h"
#include "chat/renderer.h"
#include "engine/engine.h"
#include "model/embedder.h"
#include "model/model.h"

namespace httplib {
struct Request;
struct Response;
}  // namespace httplib

namespace reprise::api {

constexpr const char* kJsonType = "application/json; charset=utf-8";

struct Generator {
    const model::Model& model;
    chat::Renderer& renderer;
    engine::Engine& engine;
};

// Either generates text or makes embeddings. Asking it for the parts of the other throws HttpError.
class Service {
public:
    Service(const common_params& given, Generator generator);
    Service(const common_params& given, model::Embedder& embedder)
        : params(given), adapters(given), embedder_(&embedder) {}

    bool generates() const { return generator_.has_value(); }
    const model::Model& model() const { return generator().model; }
    chat::Renderer& renderer() const { return generator().renderer; }
    engine::Engine& engine() const { return generator().engine; }
    Explainer& explainer() const;
    model::Embedder& embedder() const;

    const llama_model& description() const { return generates() ? model().description() : embedder_->description(); }
    const llama_vocab& vocabulary() const { return *llama_model_get_vocab(&description()); }
    size_t capacity() const { return generates() ? model().capacity() : embedder_->capacity(); }
    std::string model_name() const {
        return params.model_alias.empty() ? params.model.get_name() : *params.model_alias.begin();
    }

    const common_params& params;
    mutable Adapters adapters;
    mutable Metrics metrics;

private:
    const Generator& generator() const;

    std::optional<Generator> generator_;
    mutable std::optional<Explainer> explainer_;
    model::Embedder* embedder_ = nullptr;
};

struct Exchange {
    const Service& service;
    const httplib::Request& request;
    httplib::Response& response;
    Scope tenant;  // empty unless API keys are in use

    // The request's body, less any null fields. Throws std::invalid_argument unless it is a JSON object.
    common_json body() const;
    common_json any_json() const;
    void reply(const common_json& content) const;
    void reply_with(std::string content, const char* type) const;
};

void health(const Exchange& exchange);
void properties(const Exchange& exchange);
void list_models(const Exchange& exchange);
void metrics(const Exchange& exchange);
void tokenize(const Exchange& exchange);
void detokenize(const Exchange& exchange);
void apply_template(const Exchange& exchange);
void completion(const Exchange& exchange);
void text_completions(const Exchange& exchange);
void infill(const Exchange& exchange);
void chat_completions(const Exchange& exchange);
void count_chat_tokens(const Exchange& exchange);
void responses(const Exchange& exchange);
void count_response_tokens(const Exchange& exchange);
void messages(const Exchange& exchange);
void count_message_tokens(const Exchange& exchange);
void embeddings(const Exchange& exchange);
void list_adapters(const Exchange& exchange);
void set_adapters(const Exchange& exchange);
void list_slots(const Exchange& exchange);
void act_on_slot(const Exchange& exchange);
void cache_requests(const Exchange& exchange);
void cache_tree(const Exchange& exchange);

}  // namespace reprise::api
