// Completions of plain text: llama-server's /completion and /infill, and OpenAI's /v1/completions.
#include <server-common.h>

#include "api/errors.h"
#include "api/generation.h"
#include "api/token_lists.h"
#include "chat/landmarks.h"
#include "chat/settings.h"

namespace reprise::api {
namespace {

engine::Prompt prompt_of(const Service& service, const engine::Prompt& blank, const llama_tokens& tokens) {
    const Keys keys(tokens.begin(), tokens.end());
    return filled(blank, {keys, chat::message_starts(service.vocabulary(), keys)});
}

void complete(const Exchange& exchange, task_response_type format) {
    constexpr size_t kMostPrompts = 64;
    const Service& service = exchange.service;
    const json body = exchange.body();
    chat::check_limits(body);
    if (!body.contains("prompt")) throw std::invalid_argument("'prompt' is required");
    if (body.value("echo", false) || !body.value("suffix", "").empty())
        throw std::invalid_argument("'echo' and 'suffix' are not implemented; /infill takes a suffix");
    const engine::Prompt blank = blank_prompt(exchange, body);
    Generation generation = {{format}};
    std::vector<std::string> texts;
    for (const json* prompt : prompts_in(body.at("prompt"), kMostPrompts)) {
        const std::string& text = texts.emplace_back(prompt->is_string() ? prompt->get<std::string>() : "");
        if (prompt->is_string()) {
            check_size_of_text(service, text.size());
            generation.prompts.push_back(filled(blank, service.renderer().tokenize(blank.scope, text)));
        } else {
            generation.prompts.push_back(prompt_of(service, blank, prompt_tokens(service, *prompt)));
        }
    }
    generation.outline = [texts = std::move(texts)](size_t prompt) { return explain::Outline{.text = texts[prompt]}; };
    generate(exchange, body, std::move(generation));
}

}  // namespace

void completion(const Exchange& exchange) { complete(exchange, TASK_RESPONSE_TYPE_NONE); }

void text_completions(const Exchange& exchange) { complete(exchange, TASK_RESPONSE_TYPE_OAI_CMPL); }

void infill(const Exchange& exchange) {
    const Service& service = exchange.service;
    const llama_vocab& vocabulary = service.vocabulary();
    for (const auto marker : {llama_vocab_fim_pre, llama_vocab_fim_suf, llama_vocab_fim_mid}) {
        if (marker(&vocabulary) == LLAMA_TOKEN_NULL) throw HttpError(501, "this model has no tokens for infill");
    }
    const json body = exchange.body();
    chat::check_limits(body);
    check_size_to_tokenize(body.dump_safe().size());
    const json extra = body.value("input_extra", json::array());
    for (const json& chunk : extra) {
        if (!extra.is_array() || !chunk.value("text", json()).is_string() ||
            !chunk.value("filename", json("")).is_string())
            throw std::invalid_argument(
                "'input_extra' must be an array of objects with a 'text' and perhaps a 'filename'");
    }
    const auto side = [&](const char* name) { return json(tokens_from(vocabulary, body.at(name), false, false)); };
    const common_params& params = service.params;
    const llama_tokens tokens =
        format_prompt_infill(&vocabulary, side("input_prefix"), side("input_suffix"), extra, params.n_batch,
                             params.n_predict, static_cast<int>(service.capacity()), params.spm_infill,
                             tokens_from(vocabulary, body.value("prompt", ""), false, true));
    Generation generation;
    generation.prompts.push_back(prompt_of(service, blank_prompt(exchange, body), tokens));
    generate(exchange, body, std::move(generation));
}

}  // namespace reprise::api
