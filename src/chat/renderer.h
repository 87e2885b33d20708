// Turns a conversation, in OpenAI's chat format, into the text and tokens that the model sees. The result is a pure
// function of the request. Thread-safe.
#pragma once

#include <chat.h>
#include <common.h>
#include <json.h>

#include <memory>
#include <string>
#include <vector>

#include "chat/adapt.h"
#include "chat/tokenizer.h"
#include "model/projector.h"

struct server_chat_params;

namespace reprise::chat {

struct Rendered {
    std::string text;
    common_json settings;                  // the rest of the request, in /completion's terms
    common_chat_session session;           // constrains and parses the answer
    std::vector<model::ImageFile> images;  // one for each image_marker() in the text
};

struct Tokenized {
    Keys keys;
    std::vector<size_t> message_starts;
    std::vector<size_t> attachment_starts;
    model::Images images;
};

// Stands for an image in a text. It differs with each start, so that no text has it by chance.
std::string image_marker();

class Renderer {
public:
    // The model and any projector must outlive this. Throws std::runtime_error if its template cannot be used.
    Renderer(const llama_model& model, const common_params& params, model::Projector* projector);
    Renderer(const Renderer&) = delete;
    Renderer& operator=(const Renderer&) = delete;
    ~Renderer();

    bool model_has_template() const;
    bool takes_images() const { return projector_ != nullptr; }
    const common_chat_templates& templates() const;

    // Throws std::invalid_argument for a request that is malformed or that the template refuses.
    Rendered render(common_json request) const;
    // Throws std::invalid_argument for an image that cannot be used.
    Tokenized tokenize(const Scope& scope, const Rendered& rendered);
    Tokenized tokenize(const Scope& scope, std::string_view text);

    // How the conversation will begin when it comes back with `answer` and one more message: up to that message's text.
    Tokenized forecast(const Scope& scope, common_json request, common_chat_msg answer);

private:
    Rendered apply_template(common_json& request) const;
    bool takes_later_system() const;
    Tokenized tokenize_start(const Scope& scope, const Rendered& rendered, size_t bytes);

    const llama_vocab& vocabulary_;
    model::Projector* projector_;
    std::unique_ptr<server_chat_params> options_;
    TemplateTraits traits_;
    Tokenizer tokenizer_;
};

}  // namespace reprise::chat
