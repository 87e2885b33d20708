#include "api/service.h"

#include <cpp-httplib/httplib.h>

#include "api/errors.h"

namespace reprise::api {
namespace {

// Values are walked by recursion, and an object's fields are found by a linear search, even while it is parsed.
void check_shape(std::string_view text) {
    constexpr size_t kMostDepth = 128;
    constexpr size_t kMostFields = 4096;
    std::vector<size_t> fields = {0};  // at each depth
    bool in_string = false;
    for (size_t i = 0; i < text.size(); ++i) {
        if (text[i] == '"') in_string = !in_string;
        if (in_string) {
            i += text[i] == '\\' ? 1 : 0;
        } else if (text[i] == '[' || text[i] == '{') {
            if (fields.size() > kMostDepth)
                throw std::invalid_argument(string_format("the JSON is nested more than %zu deep", kMostDepth));
            fields.push_back(0);
        } else if ((text[i] == ']' || text[i] == '}') && fields.size() > 1) {
            fields.pop_back();
        } else if (text[i] == ':' && ++fields.back() > kMostFields) {
            throw std::invalid_argument(string_format("a JSON object has more than %zu fields", kMostFields));
        }
    }
}

std::string what_decides_rendering(const chat::Renderer& renderer, const common_params& params) {
    return common_json::array({common_chat_templates_source(&renderer.templates()), params.default_template_kwargs,
                               params.use_jinja, params.enable_reasoning})
        .dump_safe();
}

}  // namespace

Service::Service(const common_params& given, Generator generator)
    : params(given), adapters(given), generator_(generator) {
    explainer_.emplace(generator.engine, vocabulary(), what_decides_rendering(generator.renderer, given), metrics);
}

Explainer& Service::explainer() const {
    generator();
    return *explainer_;
}

const Generator& Service::generator() const {
    if (!generator_) throw HttpError(501, "this server was started with --embeddings, and does not generate text");
    return *generator_;
}

model::Embedder& Service::embedder() const {
    if (embedder_ == nullptr) throw HttpError(501, "embeddings need the server to be started with --embeddings");
    return *embedder_;
}

common_json Exchange::any_json() const {
    check_shape(request.body);
    return common_json::parse(request.body);
}

common_json Exchange::body() const {
    common_json parsed = any_json();
    if (!parsed.is_object()) throw std::invalid_argument("the request's body must be a JSON object");
    // Clients send null for a field that they have not set.
    common_json given = common_json::object();
    for (const auto& [name, value] : parsed.items()) {
        if (!value.is_null()) given[name] = std::move(value);
    }
    return given;
}

void Exchange::reply(const common_json& content) const { reply_with(content.dump_safe(), kJsonType); }

void Exchange::reply_with(std::string content, const char* type) const {
    response.set_content(std::move(content), type);
}

}  // namespace reprise::api
