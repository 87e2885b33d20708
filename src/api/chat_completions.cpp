// OpenAI's chat completions, into whose terms the other chat dialects translate their requests.
#include <memory>
#include <mutex>
#include <set>

#include "api/generation.h"

namespace reprise::api {

void generate_chat(const Exchange& exchange, json chat, Dialect dialect) {
    const Service& service = exchange.service;
    const auto body = std::make_shared<const json>(std::move(chat));
    const engine::Prompt blank = blank_prompt(exchange, *body);
    chat::Rendered rendered = service.renderer().render(*body);
    check_size_of_text(service, rendered.text.size());

    Generation generation = {std::move(dialect), {filled(blank, service.renderer().tokenize(blank.scope, rendered))}};
    generation.session = std::move(rendered.session);
    generation.on_answer = [&service, body, blank, keys = generation.prompts.front().keys](
                               const common_chat_msg& answer, int slot) {
        service.engine().anticipate({blank.scope, keys, slot, [&renderer = service.renderer(), body, blank, answer] {
                                         return filled(blank, renderer.forecast(blank.scope, *body, answer));
                                     }});
    };
    generation.outline = [body](size_t) { return explain::outline_of(*body); };
    generate(exchange, rendered.settings, std::move(generation));
}

void count_tokens(const Exchange& exchange, const json& chat) {
    const chat::Rendered rendered = exchange.service.renderer().render(chat);
    check_size_to_tokenize(rendered.text.size());
    const Keys keys = exchange.service.renderer().tokenize(blank_prompt(exchange, chat).scope, rendered).keys;
    json reply = {{"object", "response.input_tokens"}, {"input_tokens", keys.size()}};
    if (chat.value("return_tokens", false)) reply["tokens"] = tokens_of(keys);
    exchange.reply(reply);
}

void note_skipped_tool(const std::string& type) {
    constexpr size_t kMostNotes = 32;
    static std::mutex mutex;
    static std::set<std::string> noted;
    const std::string name = json(type.substr(0, 64)).dump_safe();
    const std::scoped_lock lock(mutex);
    if (noted.size() < kMostNotes && noted.insert(name).second)
        LOG_INF("leaving out tools of type %s: the model is given only functions\n", name.c_str());
}

void chat_completions(const Exchange& exchange) {
    generate_chat(exchange, exchange.body(), {TASK_RESPONSE_TYPE_OAI_CHAT});
}

void count_chat_tokens(const Exchange& exchange) { count_tokens(exchange, exchange.body()); }

void apply_template(const Exchange& exchange) {
    exchange.reply({{"prompt", exchange.service.renderer().render(exchange.body()).text}});
}

}  // namespace reprise::api
