#include "api/service.h"

#include <cpp-httplib/httplib.h>

#include "api/errors.h"

namespace reprise::api {
namespace {

// Templates and schemas are walked by recursion, which a deep enough value would take off the end of the stack.
void check_depth(std::string_view text) {
    constexpr int kMostDepth = 128;
    int depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.size(); ++i) {
        if (text[i] == '"') in_string = !in_string;
        if (in_string) {
            i += text[i] == '\\' ? 1 : 0;
        } else if (text[i] == '[' || text[i] == '{') {
            if (++depth > kMostDepth)
                throw std::invalid_argument("the JSON is nested more than " + std::to_string(kMostDepth) + " deep");
        } else if (text[i] == ']' || text[i] == '}') {
            --depth;
        }
    }
}

}  // namespace

const Generator& Service::generator() const {
    if (!generator_) throw HttpError(501, "this server was started with --embeddings, and does not generate text");
    return *generator_;
}

model::Embedder& Service::embedder() const {
    if (embedder_ == nullptr) throw HttpError(501, "embeddings need the server to be started with --embeddings");
    return *embedder_;
}

common_json Exchange::body() const {
    check_depth(request.body);
    common_json parsed = common_json::parse(request.body);
    if (!parsed.is_object()) throw std::invalid_argument("the request's body must be a JSON object");
    // Each field is found by a linear search.
    constexpr size_t kMostFields = 1024;
    if (parsed.size() > kMostFields) throw std::invalid_argument("a request can have at most 1024 fields");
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
