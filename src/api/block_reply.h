// A reply made of blocks, each of which is opened, added to and closed before the next: reasoning, text and tool
// calls. The Responses and Messages dialects differ only in their words for that.
#pragma once

#include <optional>
#include <vector>

#include "api/reply.h"

namespace reprise::api {

struct Block {
    enum class Kind : uint8_t { reasoning, text, call };

    Kind kind;
    size_t index = 0;  // in the reply
    std::string id;
    std::string name;  // of the tool
    std::string text;  // or the call's arguments
};

class BlockReply : public Reply {
public:
    using Reply::Reply;

protected:
    // These send() whatever events they need.
    virtual void open(const Block& block) = 0;
    virtual void add(const Block& block, const std::string& text) = 0;
    virtual void close(const Block& block) = 0;
    virtual void report(const json& progress) = 0;
    // Returns the whole reply.
    virtual json finish(const engine::Stats& stats, const engine::Finished& finish) = 0;

    virtual void send(const std::string& type, const json& fields);
    std::string take_sent() { return std::exchange(sent_, {}); }

    std::vector<Block> blocks_;
    json timings_;  // so far, if they are wanted with each token

private:
    std::string on_progress(const engine::Event& event, const result_prompt_progress& progress) final;
    std::string on_token(const engine::Event& event, const engine::Token& token, common_chat_input text) final;
    std::string on_finish(const engine::Event& event, const engine::Finished& finish) final;
    void take_text(const common_chat_input& text, bool is_partial);
    void open_calls(size_t count);
    void begin(Block::Kind kind, const std::string& id, const std::string& name);
    void extend(Block::Kind kind, const std::string& text);

    std::string sent_;
    size_t calls_ = 0;  // that have a block
};

}  // namespace reprise::api
