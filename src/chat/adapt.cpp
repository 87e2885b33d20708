#include "chat/adapt.h"

#include <map>
#include <set>
#include <stdexcept>

namespace reprise::chat {
namespace {

using json = common_json;

bool is_system(const json& message) { return message.at("role") == "system" || message.at("role") == "developer"; }

json parts_of(const json& message) {
    json content = message.value("content", json());
    if (content.is_array()) return content;
    return content.is_null() ? json::array() : json::array({{{"type", "text"}, {"text", content.get<std::string>()}}});
}

// Some templates put a line between parts and some nothing, so the gap is part of the text.
void append(json& message, const json& more) {
    json& parts = message["content"];
    if (!parts.is_array()) parts = parts_of(message);
    for (json part : parts_of(more)) {
        if (!parts.empty() && part.contains("text")) part["text"] = "\n\n" + part.at("text").get<std::string>();
        parts.push_back(part);
    }
}

bool is_deferred(const json& tool) {
    return tool.value("function", json::object()).value("defer_loading", tool.value("defer_loading", false));
}

std::string name_of(const json& tool) { return tool.value("function", json::object()).value("name", ""); }

json without_deferral(json tool) {
    tool.erase("defer_loading");
    tool.at("function").erase("defer_loading");
    return tool;
}

void spell_out_references(json& messages, const json& tools) {
    std::map<std::string, const json*> by_name;
    for (const json& tool : tools) by_name[name_of(tool)] = &tool;
    std::set<std::string> defined;
    for_each_part(messages, "tool_reference", [&](json& part) {
        const std::string name = part.at("name");
        const auto tool = by_name.find(name);
        const bool is_new = tool != by_name.end() && defined.insert(name).second;
        part = {{"type", "text"}, {"text", (is_new ? without_deferral(*tool->second).dump() : name) + "\n"}};
    });
}

}  // namespace

void for_each_part(const json& messages, const char* type, const std::function<void(json&)>& visit) {
    for (json& message : messages) {
        if (!message.contains("content") || !message.at("content").is_array()) continue;
        for (json& part : message.at("content")) {
            if (part.value("type", "") == type) visit(part);
        }
    }
}

json adapt_messages(const json& request, TemplateTraits traits) {
    if (!request.contains("messages")) throw std::invalid_argument("'messages' is required");
    if (!request.at("messages").is_array()) throw std::invalid_argument("'messages' must be an array");
    json messages = json::array();
    for (json message : request.at("messages")) {
        if (!message.contains("role")) throw std::invalid_argument("each message needs a 'role'");
        for (const char* name : {"reasoning_content", "tool_calls", "tool_call_id", "name"}) {
            if (message.contains(name) && message.at(name).is_null()) message.erase(name);
        }
        const bool leads = messages.size() == 1 && is_system(messages.front());
        if (messages.empty() || !is_system(message) || (traits.takes_later_system && !leads)) {
            messages.push_back(std::move(message));
        } else if (messages.back().at("role") != "assistant") {
            append(messages.back(), message);
        } else {
            message["role"] = "user";
            messages.push_back(std::move(message));
        }
    }
    if (!traits.takes_deferred_tools) spell_out_references(messages, request.value("tools", json::array()));
    // Clients send the same message now as a string and now as a list of one part.
    for (json& message : messages) {
        if (!message.contains("content")) continue;
        json& content = message.at("content");
        if (content.is_array() && content.size() == 1 && content.front().value("type", "") == "text")
            content = content.front().at("text");
    }
    return messages;
}

ToolSets adapt_tools(const json& request, TemplateTraits traits) {
    const json tools = request.value("tools", json::array());
    if (!tools.is_array()) throw std::invalid_argument("'tools' must be an array");
    std::set<std::string> referred;
    for_each_part(request.at("messages"), "tool_reference",
                  [&](const json& part) { referred.insert(part.value("name", "")); });
    const json choice = request.value("tool_choice", json());

    ToolSets sets = {json::array(), json::array()};
    for (const json& tool : tools) {
        const bool is_hidden = !traits.takes_deferred_tools && is_deferred(tool);
        if (!is_hidden) sets.listed.push_back(tool);
        if (choice.is_object() ? name_of(tool) == name_of(choice) : !is_hidden || referred.contains(name_of(tool)))
            sets.callable.push_back(is_hidden ? without_deferral(tool) : tool);
    }
    if (choice.is_object() && sets.callable.empty())
        throw std::invalid_argument("'tool_choice' must name one of the tools");
    return sets;
}

}  // namespace reprise::chat
