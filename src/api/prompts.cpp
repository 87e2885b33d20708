#include "api/prompts.h"

namespace reprise::api {
namespace {

constexpr std::string_view kBeforeAdapters = "-lora-";

}  // namespace

engine::Prompt blank_prompt(const Exchange& exchange, const common_json& body) {
    engine::Prompt prompt = {.scope = exchange.tenant,
                             .adapters = exchange.service.adapters.choose(body.value("lora", common_json()))};
    if (body.contains("cache_salt")) {
        if (!body.at("cache_salt").is_string()) throw std::invalid_argument("cache_salt must be a string");
        const store::Digest salt = store::digest_of(body.at("cache_salt").get<std::string>());
        prompt.scope += store::hex(std::as_bytes(std::span(salt)));
    }
    if (!prompt.adapters.empty())
        prompt.scope.append(kBeforeAdapters).append(store::hex(std::as_bytes(std::span(prompt.adapters))));
    return prompt;
}

Scope owner_of(const Scope& scope) { return scope.substr(0, scope.find(kBeforeAdapters)); }

engine::Prompt filled(engine::Prompt blank, chat::Tokenized text) {
    blank.keys = std::move(text.keys);
    blank.message_starts = std::move(text.message_starts);
    blank.likely_branches = std::move(text.attachment_starts);
    blank.images = std::move(text.images);
    return blank;
}

void check_size_of_text(const Service& service, size_t bytes) {
    // Real text has three to five bytes for each token.
    constexpr size_t kUsualBytes = 4;
    constexpr size_t kMostBytes = 16;
    constexpr size_t kQuickToTokenize = size_t{256} << 10;
    if (bytes > kMostBytes * service.capacity() + kQuickToTokenize)
        throw engine::PromptTooLong(bytes / kUsualBytes, service.capacity());
}

void check_size_to_tokenize(size_t bytes) {
    if (bytes > size_t{16} << 20) throw std::invalid_argument("at most 16 MiB of text can be tokenized at once");
}

}  // namespace reprise::api
