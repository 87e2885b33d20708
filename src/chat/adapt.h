// Puts a chat request into a form that every template takes, by fixed rules that leave earlier text as it was.
// All of these throw common_json_error or std::invalid_argument for a request that is malformed.
#pragma once

#include <json.h>

#include <functional>

namespace reprise::chat {

struct TemplateTraits {
    bool takes_later_system = false;  // renders a system message in mid-conversation, where it stands
    bool takes_deferred_tools = false;
};

// Visits each content part of one type.
void for_each_part(const common_json& messages, const char* type, const std::function<void(common_json&)>& visit);

// Joins the leading system messages. A later one that the template cannot render goes at the end of the user or tool
// message before it, or else becomes a user's. A reference to a deferred tool becomes its definition.
common_json adapt_messages(const common_json& request, TemplateTraits traits);

// Which tools the prompt lists, and which the answer may call. A deferred tool is never listed, and can be called once
// a message has referred to it. Naming a tool in `tool_choice` leaves the list as it is.
struct ToolSets {
    common_json listed;
    common_json callable;
};
ToolSets adapt_tools(const common_json& request, TemplateTraits traits);

}  // namespace reprise::chat
