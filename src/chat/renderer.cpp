#include "chat/renderer.h"

#include <server-common.h>

#include <stdexcept>

#include "chat/image_parts.h"
#include "chat/landmarks.h"
#include "chat/settings.h"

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

std::string image_marker() { return get_media_marker(); }

Renderer::Renderer(const llama_model& model, const common_params& params, model::Projector* projector)
    : vocabulary_(*llama_model_get_vocab(&model)),
      projector_(projector),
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
    // Audio and video stay disallowed, which also keeps llama-server's code from fetching their URLs.
    options_->allow_image = takes_images();
    options_->media_path = params.media_path;
    traits_ = {takes_later_system(),
               common_chat_templates_source(&templates()).find("defer_loading") != std::string::npos};
}

Renderer::~Renderer() = default;

bool Renderer::model_has_template() const { return common_chat_templates_was_explicit(options_->tmpls.get()); }

const common_chat_templates& Renderer::templates() const { return *options_->tmpls; }

Rendered Renderer::render(json request) const {
    check_limits(request);
    json messages = adapt_messages(request, traits_);
    check_image_parts(messages, {takes_images(), !options_->media_path.empty()});
    auto [listed, callable] = adapt_tools(request, traits_);
    const bool names_tool = request.value("tool_choice", json()).is_object();
    const bool differ = names_tool || listed.size() != callable.size();
    request["messages"] = std::move(messages);
    if (names_tool) request["tool_choice"] = "required";
    request["tools"] = std::move(callable);
    // llama-server refuses a grammar beside tools. Here it takes the place of theirs.
    const json grammar = request.at("tools").empty() ? json() : request.value("grammar", json());
    if (!grammar.is_null()) request.erase("grammar");
    json as_listed = differ ? request : json();
    Rendered rendered = apply_template(request);
    if (!grammar.is_null()) rendered.settings["grammar"] = grammar;
    if (differ) {
        as_listed["tools"] = std::move(listed);
        rendered.text = apply_template(as_listed).text;
    }
    return rendered;
}

Rendered Renderer::apply_template(json& request) const {
    Rendered rendered;
    try {
        rendered.settings =
            oaicompat_chat_params_parse(&vocabulary_, request, *options_, rendered.images, rendered.session);
    } catch (const std::exception& error) {
        throw std::invalid_argument(error.what());
    }
    rendered.text = rendered.settings.at("prompt").get<std::string>();
    rendered.settings.erase("prompt");
    return rendered;
}

// Templates refuse one, drop it, or move it to the top, where it would change all that follows.
bool Renderer::takes_later_system() const {
    json request = {{"messages", json::array()}};
    for (const char* role : {"system", "user", "assistant", "system", "user"})
        request["messages"].push_back(
            {{"role", role}, {"content", "PROBE" + std::to_string(request["messages"].size())}});
    try {
        const std::string text = apply_template(request).text;
        return text.find("PROBE3", text.find("PROBE2")) != std::string::npos;
    } catch (const std::invalid_argument&) {
        return false;
    }
}

Tokenized Renderer::tokenize(const Scope& scope, const Rendered& rendered) {
    Tokenized result = tokenize_start(scope, rendered, rendered.text.size());
    result.attachment_starts =
        attachment_starts(vocabulary_, rendered.settings.at("messages"), rendered.text, result.keys.size());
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
    return tokenize_start(scope, rendered, rendered.text.find(kUnknownText));
}

Tokenized Renderer::tokenize_start(const Scope& scope, const Rendered& rendered, size_t bytes) {
    const std::string_view text = std::string_view(rendered.text).substr(0, bytes);
    Tokenized result;
    if (rendered.images.empty()) {
        result.keys = tokenizer_.prompt(scope, text);
    } else {
        auto [keys, images] = projector_->tokenize(scope, text, rendered.images);
        result = {.keys = std::move(keys), .images = std::move(images)};
    }
    result.message_starts = message_starts(vocabulary_, result.keys, rendered.session.message_delimiters());
    return result;
}

}  // namespace reprise::chat
