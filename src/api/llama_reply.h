// /completion, /v1/completions and chat completions, whose formats llama-server's own code writes.
#pragma once

#include <vector>

#include "api/reply.h"

namespace reprise::api {

class LlamaReply final : public Reply {
public:
    // `prompt` is repeated in /completion's replies only.
    LlamaReply(task_params params, common_chat_session session, std::string prompt)
        : Reply(std::move(params), std::move(session)), prompt_(std::move(prompt)) {}

    std::string keep_alive() override { return ":\n\n"; }
    std::string closing() override { return params_.res_type == TASK_RESPONSE_TYPE_NONE ? "" : "data: [DONE]\n\n"; }
    std::string failure(const std::exception_ptr& error) override;

private:
    std::string on_progress(const engine::Event& event, const result_prompt_progress& progress) override;
    std::string on_token(const engine::Event& event, const engine::Token& token, common_chat_input text) override;
    std::string on_finish(const engine::Event& event, const engine::Finished& finish) override;
    std::string chunk(server_task_result_cmpl_partial& result, const engine::Event& event);
    template <class Result>
    void describe(Result& result, const engine::Event& event) const;

    std::string prompt_;
    llama_tokens tokens_;
    std::vector<completion_token_output> probabilities_;
};

// One OpenAI reply with the choices of all. Each `choices` in a row answer the same prompt.
json join_choices(std::vector<json> replies, size_t choices);

}  // namespace reprise::api
