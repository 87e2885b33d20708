// Also /tokenize and /detokenize.
#include "api/token_lists.h"

#include <server-common.h>

#include "api/prompts.h"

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

// The forms that llama-server has for prompts with media.
std::string text_in(const common_json& prompt) {
    if (!prompt.value("multimodal_data", common_json()).empty())
        throw std::invalid_argument("images are taken only by the chat routes");
    if (prompt.contains("prompt_string")) return prompt.at("prompt_string");
    if (!prompt.value("content", common_json()).is_array())
        throw std::invalid_argument("a prompt that is an object needs 'prompt_string', or a 'content' array");
    std::string text;
    for (const common_json& part : prompt.at("content")) {
        if (part.value("type", "") != "text") throw std::invalid_argument("only parts of type text are implemented");
        text += part.at("text").get<std::string>();
    }
    return text;
}

size_t bytes_in(const common_json& content) {
    size_t bytes = 0;
    for (const common_json& item : content) bytes += item.is_string() ? item.get<std::string>().size() : 1;
    return bytes;
}

common_json piece_of(const llama_vocab& vocabulary, llama_token token) {
    const std::string piece = common_token_to_piece(&vocabulary, token);
    return is_valid_utf8(piece) ? common_json(piece)
                                : common_json(std::vector<unsigned char>(piece.begin(), piece.end()));
}

}  // namespace

llama_tokens tokens_from(const llama_vocab& vocabulary, const common_json& content, bool add_special,
                         bool parse_special) {
    if (!content.is_string() && !content.is_array())
        throw std::invalid_argument("text must be a string, or an array of strings and tokens");
    check_size_to_tokenize(bytes_in(content));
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

llama_tokens prompt_tokens(const Service& service, const common_json& content) {
    if (content.is_object()) return prompt_tokens(service, text_in(content));
    check_size_of_text(service, bytes_in(content));
    return tokens_from(service.vocabulary(), content, true, true);
}

std::vector<const common_json*> prompts_in(const common_json& value, size_t most) {
    if (!value.is_array() || value.empty()) return {&value};
    std::vector<const common_json*> prompts;
    for (const common_json& item : value) {
        if (item.is_number()) return {&value};
        prompts.push_back(&item);
    }
    if (prompts.size() > most)
        throw std::invalid_argument("at most " + std::to_string(most) + " texts can be given at once");
    return prompts;
}

void tokenize(const Exchange& exchange) {
    const common_json body = exchange.body();
    const llama_vocab& vocabulary = exchange.service.vocabulary();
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
    const llama_vocab& vocabulary = exchange.service.vocabulary();
    std::string content;
    for (const common_json& token : tokens)
        content += common_token_to_piece(&vocabulary, token_from(vocabulary, token));
    exchange.reply({{"content", content}});
}

}  // namespace reprise::api
