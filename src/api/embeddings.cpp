// OpenAI's embeddings, and llama-server's own, which can also give one for each token.
#include <cpp-httplib/httplib.h>
#include <server-common.h>

#include "api/token_lists.h"

namespace reprise::api {

void embeddings(const Exchange& exchange) {
    constexpr size_t kMostInputs = 2048;
    model::Embedder& embedder = exchange.service.embedder();
    const json body = exchange.body();
    const bool for_openai = exchange.request.path.ends_with("/v1/embeddings") && body.contains("input");
    if (!body.contains("input") && !body.contains("content")) throw std::invalid_argument("'input' is required");
    if (for_openai && !embedder.pools()) throw std::invalid_argument("/v1/embeddings needs --pooling other than none");
    const std::string encoding = body.value("encoding_format", "float");
    if (encoding != "float" && encoding != "base64")
        throw std::invalid_argument("'encoding_format' must be float or base64");

    std::vector<llama_tokens> inputs;
    for (const json* text : prompts_in(body.at(body.contains("input") ? "input" : "content"), kMostInputs)) {
        const llama_tokens& tokens = inputs.emplace_back(prompt_tokens(exchange.service, *text));
        if (tokens.empty()) throw std::invalid_argument("an input is empty");
        if (tokens.size() > embedder.capacity()) throw engine::PromptTooLong(tokens.size(), embedder.capacity());
    }
    const int norm = body.value("embd_normalize", exchange.service.params.embd_normalize);
    json results = json::array();
    for (const llama_tokens& tokens : inputs) {
        if (exchange.request.is_connection_closed()) return;
        json vectors = json::array();
        for (const std::vector<float>& vector : embedder.embed(tokens, norm)) vectors.push_back(vector);
        results.push_back({{"index", results.size()}, {"embedding", for_openai ? vectors.front() : vectors}});
        if (for_openai) results.back()["tokens_evaluated"] = tokens.size();
    }
    exchange.reply(for_openai ? format_embeddings_response_oaicompat(body, exchange.service.model_name(), results,
                                                                     encoding == "base64")
                              : results);
}

}  // namespace reprise::api
