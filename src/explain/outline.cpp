#include "explain/outline.h"

#include "explain/text.h"

namespace reprise::explain {
namespace {

using json = common_json;

// By reference, since a field can hold megabytes.
const json& field(const json& object, const char* name) {
    static const json none;
    return object.is_object() && object.contains(name) ? object.at(name) : none;
}

std::string text_of(const json& value) {
    if (value.is_string()) return value.get<std::string>();
    return value.is_null() ? "" : value.dump_safe();
}

uint64_t hash_of_values(const json& value, uint64_t seed) {
    if (!value.is_object() && !value.is_array()) return hash_of(text_of(value), seed);
    for (const json& item : value) seed = hash_of_values(item, seed);
    return seed;
}

std::string content_of(const json& content) {
    if (!content.is_array()) return text_of(content);
    std::string text;
    for (const json& part : content) {
        const json& words = field(part, "text");
        text += words.is_string() ? text_of(words) : "[" + std::to_string(hash_of_values(part, 0)) + "]";
    }
    return text;
}

std::string without_spaces(std::string text) {
    std::erase_if(text, [](char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; });
    return text;
}

Part hashed(Part part) {
    part.hash = hash_of(without_spaces(part.calls), hash_of(part.text, hash_of(part.name)));
    return part;
}

}  // namespace

size_t Outline::bytes() const {
    size_t total = text.size();
    for (const std::vector<Part>* parts : {&tools, &messages}) {
        for (const Part& part : *parts) total += part.bytes();
    }
    return total;
}

Outline outline_of(const json& chat) {
    Outline outline;
    for (const json& tool : field(chat, "tools"))
        outline.tools.push_back(hashed({text_of(field(field(tool, "function"), "name")), text_of(tool)}));
    for (const json& message : field(chat, "messages")) outline.messages.push_back(message_of(message));
    for (const char* name : {"chat_template_kwargs", "reasoning_effort"})
        outline.options = hash_of(text_of(field(chat, name)), outline.options);
    return outline;
}

Part message_of(const json& message) {
    Part part = {text_of(field(message, "role")), content_of(field(message, "content")),
                 text_of(field(message, "reasoning_content"))};
    for (const json& call : field(message, "tool_calls")) {
        const json& function = field(call, "function");
        part.calls += text_of(field(function, "name")) + text_of(field(function, "arguments"));
    }
    return hashed(std::move(part));
}

}  // namespace reprise::explain
