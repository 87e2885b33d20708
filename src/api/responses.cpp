// OpenAI's Responses API, without stored responses: each request carries its whole conversation.
#include <server-chat.h>

#include <ctime>
#include <map>

#include "api/block_reply.h"
#include "api/errors.h"
#include "api/generation.h"

namespace reprise::api {
namespace {

// A model sees one flat list of functions. This maps the names of those in namespaces back.
using Namespaced = std::map<std::string, std::pair<std::string, std::string>>;

std::string flat_name(const std::string& space, const std::string& name) {
    return space + (space.empty() || space.ends_with("__") ? "" : "__") + name;
}

void add_functions(json& functions, Namespaced& names, const json& tools, const std::string& space) {
    if (!tools.is_array()) throw std::invalid_argument("'tools' must be an array");
    for (json tool : tools) {
        const std::string type = tool.value("type", "");
        if (type == "namespace") {
            add_functions(functions, names, tool.at("tools"), flat_name(space, tool.at("name")));
        } else if (type == "function") {
            const std::string name = tool.at("name");
            tool["name"] = flat_name(space, name);
            if (!space.empty()) names[flat_name(space, name)] = {space, name};
            functions.push_back(tool);
        } else {
            note_skipped_tool(type);
        }
    }
}

// In the forms that llama-server's conversion takes.
json plain_items(const json& input) {
    json items = json::array();
    for (json item : input) {
        if (item.contains("role")) item["type"] = "message";
        const std::string type = item.value("type", "");
        if (type == "function_call")
            item["name"] = flat_name(json_value(item, "namespace", std::string()), item.at("name"));
        // Another server's reasoning comes encrypted, and its hosted tools' calls have no results.
        if ((type == "reasoning" && item.value("content", json()).empty()) || type == "web_search_call") continue;
        if (type == "reasoning") item["summary"] = json::array();
        item.erase("id");
        items.push_back(item);
    }
    return items;
}

json as_chat(json body, Namespaced& names) {
    json functions = json::array();
    add_functions(functions, names, body.value("tools", json::array()), "");
    body["tools"] = std::move(functions);
    if (body.value("input", json()).is_array()) body["input"] = plain_items(body.at("input"));
    json chat = server_chat_convert_responses_to_chatcmpl(body);
    if (const json choice = body.value("tool_choice", json()); choice.is_object())
        chat["tool_choice"] = {{"type", "function"}, {"function", {{"name", choice.at("name")}}}};
    if (const json format = body.value("text", json::object()).value("format", json()); format.is_object())
        chat["response_format"] = {{"type", format.at("type")}, {"json_schema", format}};
    return chat;
}

json part_of(const Block& block) {
    if (block.kind == Block::Kind::reasoning) return {{"type", "reasoning_text"}, {"text", block.text}};
    return {{"type", "output_text"}, {"text", block.text}, {"annotations", json::array()}, {"logprobs", json::array()}};
}

struct Words {
    const char* id_prefix;
    std::string events;  // what its delta and done events are named for
    const char* field;
};

Words words_for(const Block& block) {
    if (block.kind == Block::Kind::reasoning) return {"rs_", "response.reasoning_text", "text"};
    if (block.kind == Block::Kind::text) return {"msg_", "response.output_text", "text"};
    return {"fc_", "response.function_call_arguments", "arguments"};
}

class ResponsesReply final : public BlockReply {
public:
    ResponsesReply(task_params params, common_chat_session session, Namespaced names)
        : BlockReply(std::move(params), std::move(session)), names_(std::move(names)) {}

    std::string opening(size_t) override {
        send("response.created", {{"response", response("in_progress")}});
        return keep_alive();
    }

    // Codex does not count a comment as a sign of life.
    std::string keep_alive() override {
        send("response.in_progress", {{"response", response("in_progress")}});
        return take_sent();
    }

    std::string failure(const std::exception_ptr& error) override {
        const Refusal refusal = refusal_for(error);
        json failed = response("failed");
        const char* code = refusal.status < 500 ? "invalid_prompt" : "server_error";
        failed["error"] = {{"code", refusal.overflow ? "context_length_exceeded" : code}, {"message", refusal.message}};
        send("response.failed", {{"response", failed}});
        return take_sent();
    }

private:
    void open(const Block& block) override {
        send("response.output_item.added", {{"output_index", block.index}, {"item", item_of(block, false)}});
        if (block.kind == Block::Kind::text) send_about(block, "response.content_part.added", "part", part_of(block));
    }

    void add(const Block& block, const std::string& text) override {
        send_about(block, words_for(block).events + ".delta", "delta", text);
    }

    void close(const Block& block) override {
        send_about(block, words_for(block).events + ".done", words_for(block).field, block.text);
        if (block.kind == Block::Kind::text) send_about(block, "response.content_part.done", "part", part_of(block));
        send("response.output_item.done", {{"output_index", block.index}, {"item", item_of(block, true)}});
    }

    void report(const json& progress) override {
        send("response.in_progress", {{"response", response("in_progress")}, {"prompt_progress", progress}});
    }

    json finish(const engine::Stats& stats, const engine::Finished& finished) override {
        const bool is_cut =
            finished.reason == engine::StopReason::max_tokens || finished.reason == engine::StopReason::context_full;
        json reply = response(is_cut ? "incomplete" : "completed");
        if (is_cut) reply["incomplete_details"] = {{"reason", "max_output_tokens"}};
        for (const Block& block : blocks_) reply["output"].push_back(item_of(block, true));
        reply["usage"] = {{"input_tokens", stats.prompt},
                          {"input_tokens_details", {{"cached_tokens", stats.reused}}},
                          {"output_tokens", stats.generated},
                          {"total_tokens", stats.prompt + stats.generated}};
        send(is_cut ? "response.incomplete" : "response.completed",
             {{"response", reply}, {"timings", timings_of(stats)}});
        reply["timings"] = timings_of(stats);
        return reply;
    }

    void send(const std::string& type, const json& fields) override {
        json numbered = fields;
        numbered["sequence_number"] = events_++;
        BlockReply::send(type, numbered);
    }

    void send_about(const Block& block, const std::string& type, const char* field, const json& value) {
        json fields = {
            {"item_id", words_for(block).id_prefix + block.id}, {"output_index", block.index}, {field, value}};
        if (block.kind != Block::Kind::call) fields["content_index"] = 0;
        if (!timings_.is_null()) fields["timings"] = timings_;
        send(type, fields);
    }

    json item_of(const Block& block, bool is_done) const {
        json item = {{"id", words_for(block).id_prefix + block.id}, {"status", is_done ? "completed" : "in_progress"}};
        if (block.kind == Block::Kind::call) {
            const auto named = names_.find(block.name);
            item["type"] = "function_call";
            item["call_id"] = block.id;
            item["name"] = named != names_.end() ? named->second.second : block.name;
            if (named != names_.end()) item["namespace"] = named->second.first;
            item["arguments"] = block.text;
            return item;
        }
        item["content"] = is_done ? json::array({part_of(block)}) : json::array();
        if (block.kind == Block::Kind::reasoning) {
            item["type"] = "reasoning";
            item["summary"] = json::array();
        } else {
            item["type"] = "message";
            item["role"] = "assistant";
        }
        return item;
    }

    json response(const char* status) const {
        return {{"id", state_.oai_resp_id},         {"object", "response"},
                {"created_at", created_},           {"status", status},
                {"model", params_.oaicompat_model}, {"output", json::array()}};
    }

    Namespaced names_;
    std::time_t created_ = std::time(nullptr);
    size_t events_ = 0;
};

}  // namespace

void responses(const Exchange& exchange) {
    Namespaced names;
    const json chat = as_chat(exchange.body(), names);
    try {
        generate_chat(exchange, chat,
                      {.format = TASK_RESPONSE_TYPE_OAI_RESP,
                       .make_reply = [&](const task_params& params, const common_chat_session& session) {
                           return std::make_unique<ResponsesReply>(params, session, names);
                       }});
    } catch (const engine::PromptTooLong&) {
        // Codex starts to compact its conversation only if it is told inside a stream.
        task_params params;
        params.stream = chat.value("stream", false);
        params.oaicompat_model = exchange.service.model_name();
        if (!params.stream) throw;
        ResponsesReply reply(params, {}, {});
        const std::string opening = reply.opening(0);
        exchange.reply_with(opening + reply.failure(std::current_exception()), "text/event-stream");
    }
}

void count_response_tokens(const Exchange& exchange) {
    Namespaced names;
    count_tokens(exchange, as_chat(exchange.body(), names));
}

}  // namespace reprise::api
