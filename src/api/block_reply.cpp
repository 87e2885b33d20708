#include "api/block_reply.h"

namespace reprise::api {

void BlockReply::send(const std::string& type, const json& fields) {
    if (!params_.stream) return;
    json data = {{"type", type}};
    for (const auto& [name, value] : fields.items()) data[name] = value;
    sent_.append("event: ").append(type).append("\ndata: ").append(data.dump_safe()).append("\n\n");
}

std::string BlockReply::on_progress(const engine::Event&, const result_prompt_progress& progress) {
    report(progress.to_json());
    return take_sent();
}

std::string BlockReply::on_token(const engine::Event& event, const engine::Token&, common_chat_input text) {
    if (params_.timings_per_token) timings_ = timings_of(event.stats);
    if (params_.stream) take_text(text, true);
    return take_sent();
}

std::string BlockReply::on_finish(const engine::Event& event, const engine::Finished& finished) {
    take_text(params_.stream ? common_chat_input() : text_.substr(0, settled_), false);
    if (!blocks_.empty()) close(blocks_.back());
    whole_ = finish(event.stats, finished);
    return take_sent();
}

void BlockReply::take_text(const common_chat_input& text, bool is_partial) {
    std::vector<common_chat_msg_diff> changes;
    parse([&] { state_.update_chat_msg(text, is_partial, changes); });
    for (const common_chat_msg_diff& change : changes) {
        extend(Block::Kind::reasoning, change.reasoning_content_delta);
        extend(Block::Kind::text, change.content_delta);
        // A call's name is sure to be whole only once its arguments have begun.
        if (change.tool_call_delta.arguments.empty()) continue;
        open_calls(change.tool_call_index + 1);
        extend(Block::Kind::call, change.tool_call_delta.arguments);
    }
    if (!is_partial) open_calls(message().tool_calls.size());
}

void BlockReply::open_calls(size_t count) {
    for (; calls_ < count; ++calls_) {
        const common_chat_tool_call& call = message().tool_calls.at(calls_);
        begin(Block::Kind::call, call.id, call.name);
    }
}

void BlockReply::begin(Block::Kind kind, const std::string& id, const std::string& name) {
    if (!blocks_.empty()) close(blocks_.back());
    open(blocks_.emplace_back(Block{kind, blocks_.size(), id, name}));
}

void BlockReply::extend(Block::Kind kind, const std::string& text) {
    if (text.empty()) return;
    if (blocks_.empty() || blocks_.back().kind != kind) begin(kind, random_string(), "");
    blocks_.back().text += text;
    add(blocks_.back(), text);
}

}  // namespace reprise::api
