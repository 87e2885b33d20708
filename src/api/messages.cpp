// Anthropic's Messages API.
#include <server-chat.h>

#include <array>

#include "api/block_reply.h"
#include "api/errors.h"
#include "api/generation.h"

namespace reprise::api {
namespace {

// Claude Code starts its system prompt with a line that differs in every chat, and means nothing to a model.
std::string without_billing_header(const std::string& text) {
    if (!text.starts_with("x-anthropic-billing-header:")) return text;
    const size_t end = text.find('\n');
    return end == std::string::npos ? "" : text.substr(end + 1);
}

std::string system_text(const json& system) {
    if (system.is_string()) return without_billing_header(system.get<std::string>());
    std::string joined;
    for (const json& block : system) {
        const std::string text = without_billing_header(block.at("text").get<std::string>());
        if (!text.empty()) joined.append(joined.empty() ? "" : "\n\n").append(text);
    }
    return joined;
}

// llama-server's conversion would put a message's text before its tool results. A reminder beside them is not a new
// question, which would make some templates rewrite the whole turn.
void add_with_results_first(json& messages, const json& message) {
    std::array<json, 3> parts = {json::array(), json::array(), json::array()};
    auto& [results, reminders, others] = parts;
    if (message.value("content", json()).is_array()) {
        for (const json& block : message.at("content")) {
            const bool is_reminder = block.value("text", "").starts_with("<system-reminder>");
            (block.value("type", "") == "tool_result" ? results : is_reminder ? reminders : others).push_back(block);
        }
    }
    if (results.empty()) return messages.push_back(message);
    for (const json& blocks : parts) {
        if (!blocks.empty())
            messages.push_back({{"role", &blocks == &reminders ? "system" : "user"}, {"content", blocks}});
    }
}

void add_choice_of_tool(json& chat, const json& choice) {
    const std::string type = choice.value("type", "auto");
    if (type == "none") chat["tool_choice"] = "none";
    if (type == "tool") chat["tool_choice"] = {{"type", "function"}, {"function", {{"name", choice.at("name")}}}};
    if (choice.value("disable_parallel_tool_use", false)) chat["parallel_tool_calls"] = false;
}

json as_chat(json body) {
    if (!body.value("messages", json()).is_array()) throw std::invalid_argument("'messages' is required, as an array");
    json messages = json::array();
    for (const json& message : body.at("messages")) add_with_results_first(messages, message);
    body["messages"] = std::move(messages);
    if (body.contains("system")) body["system"] = system_text(body.at("system"));
    json tools = json::array();
    for (const json& tool : body.value("tools", json::array())) {
        const std::string type = json_value(tool, "type", std::string("custom"));
        type == "custom" ? tools.push_back(tool) : note_skipped_tool(type);
    }
    body["tools"] = std::move(tools);

    json chat = server_chat_convert_anthropic_to_oai(body);
    add_choice_of_tool(chat, body.value("tool_choice", json::object()));
    if (body.value("thinking", json::object()).value("type", "") == "disabled") chat["reasoning_effort"] = "none";
    if (const json format = body.value("output_config", json::object()).value("format", json()); !format.is_null())
        chat["json_schema"] = format.at("schema");
    for (const char* name :
         {"lora", "cache_salt", "cache_prompt", "return_progress", "return_tokens", "sse_ping_interval"}) {
        if (body.contains(name)) chat[name] = body.at(name);
    }
    return chat;
}

json content_of(const Block& block) {
    if (block.kind == Block::Kind::text) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Block::Kind::reasoning)
        return {{"type", "thinking"}, {"thinking", block.text}, {"signature", ""}};
    const json input = json::parse_no_throw(block.text);  // which a limit may have cut short
    return {{"type", "tool_use"},
            {"id", block.id},
            {"name", block.name},
            {"input", input.is_object() ? input : json::object()}};
}

class MessagesReply final : public BlockReply {
public:
    using BlockReply::BlockReply;

    // How much will be reused is not known yet, so the usage is given again at the end.
    std::string opening(size_t prompt_tokens) override {
        send("message_start", {{"message", whole({.prompt = prompt_tokens})}});
        return take_sent();
    }

    std::string keep_alive() override {
        send("ping", json::object());
        return take_sent();
    }

    std::string failure(const std::exception_ptr& error) override {
        send("error", in_anthropic_terms(refusal_for(error)));
        return take_sent();
    }

private:
    void open(const Block& block) override {
        send("content_block_start", {{"index", block.index}, {"content_block", content_of(block)}});
    }

    void add(const Block& block, const std::string& text) override {
        if (block.kind == Block::Kind::reasoning) return send_delta(block, "thinking_delta", "thinking", text);
        if (block.kind == Block::Kind::text) return send_delta(block, "text_delta", "text", text);
        send_delta(block, "input_json_delta", "partial_json", text);
    }

    void close(const Block& block) override {
        if (block.kind == Block::Kind::reasoning) send_delta(block, "signature_delta", "signature", "");
        send("content_block_stop", {{"index", block.index}});
    }

    void report(const json& progress) override { send("ping", {{"prompt_progress", progress}}); }

    json finish(const engine::Stats& stats, const engine::Finished& finished) override {
        json reply = whole(stats);
        if (finished.reason == engine::StopReason::stop_string) {
            reply["stop_reason"] = "stop_sequence";
            reply["stop_sequence"] = finished.stop_string;
        } else if (finished.reason == engine::StopReason::end_of_turn) {
            reply["stop_reason"] = message().tool_calls.empty() ? "end_turn" : "tool_use";
        } else {
            reply["stop_reason"] = "max_tokens";
        }
        const json delta = {{"stop_reason", reply.at("stop_reason")}, {"stop_sequence", reply.at("stop_sequence")}};
        reply["timings"] = timings_of(stats);
        send("message_delta", {{"delta", delta}, {"usage", reply.at("usage")}, {"timings", reply.at("timings")}});
        send("message_stop", json::object());
        return reply;
    }

    void send_delta(const Block& block, const char* type, const char* field, const std::string& text) {
        send("content_block_delta", {{"index", block.index}, {"delta", {{"type", type}, {field, text}}}});
    }

    json whole(const engine::Stats& stats) const {
        json content = json::array();
        for (const Block& block : blocks_) content.push_back(content_of(block));
        const json usage = {{"input_tokens", stats.prompt - stats.reused},
                            {"cache_read_input_tokens", stats.reused},
                            {"cache_creation_input_tokens", 0},
                            {"output_tokens", stats.generated}};
        return {{"id", id_},
                {"type", "message"},
                {"role", "assistant"},
                {"model", params_.oaicompat_model},
                {"content", content},
                {"stop_reason", nullptr},
                {"stop_sequence", nullptr},
                {"usage", usage}};
    }

    std::string id_ = "msg_" + random_string();
};

}  // namespace

void messages(const Exchange& exchange) {
    generate_chat(exchange, as_chat(exchange.body()),
                  {.format = TASK_RESPONSE_TYPE_ANTHROPIC,
                   .make_reply = [](const task_params& params, const common_chat_session& session) {
                       return std::make_unique<MessagesReply>(params, session);
                   }});
}

void count_message_tokens(const Exchange& exchange) { count_tokens(exchange, as_chat(exchange.body())); }

}  // namespace reprise::api
