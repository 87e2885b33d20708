#include "chat/renderer.h"

#include <server-common.h>

#include <stdexcept>

#include "chat/landmarks.h"

namespace reprise::chat {
namespace {

// A client that has left reasoning out of all its earlier answers will leave it out of the next.
bool returns_reasoning(const json& messages) {
    bool any_answer = false;
    for (const json& message : messages) {
        if (message.value("role", "") != "assistant") continue;
        if (message.contains("reasoning_content")) return true;
        any_answer = true;
    }
    return !any_answer;
}

}  // namespace

// Media stays disallowed, which also keeps llama-server's code from fetching any URL.
Renderer::Renderer(const llama_model& model, const common_params& params)
    : vocabulary_(*llama_model_get_vocab(&model)),
      options_(std::make_unique<server_chat_params>()),
      tokenizer_(vocabulary_) {
    try {
        options_->tmpls = common_chat_templates_init(&model, params.chat_template);
        options_->enable_thinking = params.enable_reasoning != 0 && params.use_jinja &&
                                    common_chat_templates_support_enable_thinking(options_->tmpls.get());
    } catch (const std::exception& error) {
        throw std::runtime_error(std::string("cannot use the chat template; give another with --chat-template: ") +
                                 error.what());
    }
    options_->use_jinja = params.use_jinja;
    options_->prefill_assistant = params.prefill_assistant;
    options_->reasoning_format = params.reasoning_format;
    options_->chat_template_kwargs = params.default_template_kwargs;
    options_->reasoning_budget = params.sampling.reasoning_budget_tokens;
    options_->reasoning_budget_message = params.sampling.reasoning_budget_message;
    options_->force_pure_content = params.force_pure_content_parser;
}

Renderer::~Renderer() = default;

bool Renderer::model_has_template() const { return common_chat_templates_was_explicit(options_->tmpls.get()); }

Rendered Renderer::render(json request) const {
    Rendered rendered;
    std::vector<raw_buffer> media;
    try {
        rendered.settings = oaicompat_chat_params_parse(&vocabulary_, request, *options_, media, rendered.session);
    } catch (const std::exception& error) {
        throw std::invalid_argument(error.what());
    }
    return rendered;
}

Tokenized Renderer::tokenize(const Scope& scope, const Rendered& rendered) {
    const auto text = rendered.settings.at("prompt").get<std::string>();
    Tokenized result = {tokenizer_.prompt(scope, text)};
    result.message_starts = message_starts(vocabulary_, result.keys, rendered.session.message_delimiters());
    result.attachment_starts =
        attachment_starts(vocabulary_, rendered.settings.at("messages"), text, result.keys.size());
    return result;
}

Tokenized Renderer::tokenize(const Scope& scope, std::string_view text) {
    Tokenized result = {tokenizer_.prompt(scope, text)};
    result.message_starts = message_starts(vocabulary_, result.keys);
    return result;
}

Tokenized Renderer::forecast(const Scope& scope, json request, common_chat_msg answer) {
    constexpr const char* kUnknownText = "REPRISE-NEXT-MESSAGE";
    json& messages = request.at("messages");
    if (!returns_reasoning(messages)) answer.reasoning_content.clear();
    messages.push_back(answer.to_json_oaicompat());
    for (const common_chat_tool_call& call : answer.tool_calls) {
        messages.push_back({{"role", "tool"}, {"tool_call_id", call.id}, {"content", kUnknownText}});
    }
    if (answer.tool_calls.empty()) messages.push_back({{"role", "user"}, {"content", kUnknownText}});

    const Rendered rendered = render(std::move(request));
    const auto text = rendered.settings.at("prompt").get<std::string>();
    Tokenized result = {tokenizer_.prompt(scope, std::string_view(text).substr(0, text.find(kUnknownText)))};
    result.message_starts = message_starts(vocabulary_, result.keys, rendered.session.message_delimiters());
    return result;
}

}  // namespace reprise::chat
