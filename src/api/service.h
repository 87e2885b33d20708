// What the routes work with, and the routes themselves. Each runs on one of the HTTP server's threads, and reports a
// failure by throwing; errors.h turns that into a reply.
#pragma once

#include <common.h>
#include <json.h>

#include <string>

#include "chat/renderer.h"
#include "engine/engine.h"
#include "model/model.h"

namespace httplib {
struct Request;
struct Response;
}  // namespace httplib

namespace reprise::api {

struct Service {
    const common_params& params;
    const model::Model& model;
    chat::Renderer& renderer;
    engine::Engine& engine;

    std::string model_name() const {
        return params.model_alias.empty() ? params.model.get_name() : *params.model_alias.begin();
    }
};

struct Exchange {
    const Service& service;
    const httplib::Request& request;
    httplib::Response& response;

    // The request's body. Throws std::invalid_argument unless it is a JSON object.
    common_json body() const;
    void reply(const common_json& content) const;
};

void health(const Exchange& exchange);
void properties(const Exchange& exchange);
void list_models(const Exchange& exchange);
void tokenize(const Exchange& exchange);
void detokenize(const Exchange& exchange);
void apply_template(const Exchange& exchange);
void completion(const Exchange& exchange);
void chat_completions(const Exchange& exchange);
void list_slots(const Exchange& exchange);
void act_on_slot(const Exchange& exchange);

}  // namespace reprise::api
