// OpenAI's chat completions, and /apply-template, which shows the prompt that they would make.
#include <memory>

#include "api/generation.h"

namespace reprise::api {
namespace {

common_json join_choices(std::vector<common_json> replies) {
    common_json joined = std::move(replies.front());
    common_json& usage = joined["usage"];
    for (common_json& other : std::span(replies).subspan(1)) {
        joined["choices"].push_back(std::move(other["choices"][0]));
        for (const char* count : {"completion_tokens", "total_tokens"}) {
            usage[count] = usage[count].get<int64_t>() + other["usage"]["completion_tokens"].get<int64_t>();
        }
    }
    return joined;
}

}  // namespace

void chat_completions(const Exchange& exchange) {
    const Service& service = exchange.service;
    const auto body = std::make_shared<const common_json>(exchange.body());
    const Scope scope = scope_of(*body);
    chat::Rendered rendered = service.renderer.render(*body);

    Generation generation = {Dialect::chat_completions,
                             {prompt_from(scope, service.renderer.tokenize(scope, rendered))}};
    generation.session = std::move(rendered.session);
    generation.join = join_choices;
    generation.on_answer = [&service, body, scope, keys = generation.prompts.front().keys](
                               const common_chat_msg& answer, int slot) {
        service.engine.anticipate({scope, keys, slot, [&renderer = service.renderer, body, scope, answer] {
                                       return prompt_from(scope, renderer.forecast(scope, *body, answer));
                                   }});
    };
    generate(exchange, rendered.settings, std::move(generation));
}

void apply_template(const Exchange& exchange) {
    exchange.reply({{"prompt", exchange.service.renderer.render(exchange.body()).settings.at("prompt")}});
}

}  // namespace reprise::api
