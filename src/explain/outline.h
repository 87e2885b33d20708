// A request as its client wrote it, before any template: what tells the client's changes from the template's.
#pragma once

#include <json.h>

#include <cstdint>
#include <string>
#include <vector>

namespace reprise::explain {

// A message, or a tool's definition.
struct Part {
    std::string name;  // the message's role, or the tool's name
    std::string text;  // with a hash in place of each image
    std::string reasoning;
    std::string calls;
    uint64_t hash = 0;  // of all but the reasoning and the spacing of the calls, which clients do not keep

    bool is_answer() const { return name == "assistant"; }
    size_t bytes() const { return sizeof(Part) + name.size() + text.size() + reasoning.size() + calls.size(); }
};

struct Outline {
    std::vector<Part> tools;
    std::vector<Part> messages;
    uint64_t options = 0;  // a hash of the other fields that templates read
    std::string text;      // of a plain prompt, unless it came as tokens

    bool is_chat() const { return !messages.empty(); }
    size_t bytes() const;
};

// Both take the terms of chat completions, and pass over whatever has the wrong type.
Outline outline_of(const common_json& chat);
Part message_of(const common_json& message);

}  // namespace reprise::explain
