// llama-server's own /completion, and the token lists that /tokenize and /detokenize share with it.
#include <server-common.h>

#include "api/generation.h"
#include "chat/landmarks.h"

namespace reprise::api {
namespace {

llama_token token_from(const llama_vocab& vocabulary, const common_json& value) {
    // As a double, so that no number wraps into range.
    if (!value.is_number_integer() || value.get<double>() < 0 ||
        value.get<double>() >= llama_vocab_n_tokens(&vocabulary)) {
        throw std::invalid_argument("a token must be an integer from 0 to " +
                                    std::to_string(llama_vocab_n_tokens(&vocabulary) - 1));
    }
    return value.get<llama_token>();
}

// A string, or an array of strings and tokens. Only a string at the very start gets the model's opening token.
llama_tokens tokens_from(const llama_vocab& vocabulary, const common_json& content, bool add_special,
                         bool parse_special) {
    if (content.is_string())
        return common_tokenize(&vocabulary, content.get<std::string>(), add_special, parse_special);
    if (!content.is_array()) throw std::invalid_argument("text must be a string, or an array of strings and tokens");
    llama_tokens tokens;
    for (const common_json& item : content) {
        const llama_tokens more =
            item.is_string() ? common_tokenize(&vocabulary, item.get<std::string>(), add_special, parse_special)
                             : llama_tokens{token_from(vocabulary, item)};
        tokens.insert(tokens.end(), more.begin(), more.end());
        add_special = false;
    }
    return tokens;
}

engine::Prompt prompt_of(const Service& service, const Scope& scope, const common_json& prompt) {
    if (prompt.is_string()) return prompt_from(scope, service.renderer.tokenize(scope, prompt.get<std::string>()));
    const llama_tokens tokens = tokens_from(service.model.vocabulary(), prompt, true, true);
    const Keys keys(tokens.begin(), tokens.end());
    return {scope, keys, chat::message_starts(service.model.vocabulary(), keys)};
}

// An array with no token in it is a list of prompts.
bool is_list_of_prompts(const common_json& prompt) {
    if (!prompt.is_array() || prompt.empty()) return false;
    for (const common_json& item : prompt) {
        if (item.is_number()) return false;
    }
    return true;
}

common_json piece_of(const llama_vocab& vocabulary, llama_token token) {
    const std::string piece = common_token_to_piece(&vocabulary, token);
    return is_valid_utf8(piece) ? common_json(piece)
                                : common_json(std::vector<unsigned char>(piece.begin(), piece.end()));
}

}  // namespace

void completion(const Exchange& exchange) {
    constexpr size_t kMostPrompts = 64;
    const common_json body = exchange.body();
    if (!body.contains("prompt")) throw std::invalid_argument("'prompt' is required");
    const common_json& prompt = body.at("prompt");
    Generation generation;
    if (!is_list_of_prompts(prompt)) {
        generation.prompts.push_back(prompt_of(exchange.service, scope_of(body), prompt));
    } else if (prompt.size() > kMostPrompts) {
        throw std::invalid_argument("at most " + std::to_string(kMostPrompts) + " prompts can be given at once");
    } else {
        for (const common_json& item : prompt)
            generation.prompts.push_back(prompt_of(exchange.service, scope_of(body), item));
    }
    generation.join = [](const std::vector<common_json>& replies) { return common_json(replies); };
    generate(exchange, body, std::move(generation));
}

void tokenize(const Exchange& exchange) {
    const common_json body = exchange.body();
    const llama_vocab& vocabulary = exchange.service.model.vocabulary();
    const llama_tokens tokens = tokens_from(vocabulary, body.value("content", common_json::array()),
                                            body.value("add_special", false), body.value("parse_special", true));
    if (!body.value("with_pieces", false)) return exchange.reply({{"tokens", tokens}});
    common_json pieces = common_json::array();
    for (const llama_token token : tokens) pieces.push_back({{"id", token}, {"piece", piece_of(vocabulary, token)}});
    exchange.reply({{"tokens", pieces}});
}

void detokenize(const Exchange& exchange) {
    const common_json tokens = exchange.body().value("tokens", common_json::array());
    if (!tokens.is_array()) throw std::invalid_argument("'tokens' must be an array");
    const llama_vocab& vocabulary = exchange.service.model.vocabulary();
    std::string content;
    for (const common_json& token : tokens)
        content += common_token_to_piece(&vocabulary, token_from(vocabulary, token));
    exchange.reply({{"content", content}});
}

}  // namespace reprise::api
