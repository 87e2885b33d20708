#include "api/errors.h"

namespace reprise::api {
namespace {

const char* type_of(int status, bool for_anthropic) {
    switch (status) {
        case 401: return "authentication_error";
        case 403: return "permission_error";
        case 404: return "not_found_error";
        case 500: return for_anthropic ? "api_error" : "server_error";
        case 501: return "not_supported_error";
        case 503: return for_anthropic ? "overloaded_error" : "unavailable_error";
        default: return "invalid_request_error";
    }
}

}  // namespace

Refusal refusal_for(const std::exception_ptr& error) {
    try {
        std::rethrow_exception(error);
    } catch (const HttpError& refusal) {
        return {refusal.status, refusal.what()};
    } catch (const engine::PromptTooLong& overflow) {
        return {400, overflow.what(), overflow};
    } catch (const engine::Unavailable& busy) {
        return {503, busy.what()};
    } catch (const std::invalid_argument& mistake) {
        return {400, mistake.what()};
    } catch (const common_json_error& mistake) {
        return {400, mistake.what()};
    } catch (const std::exception& failure) {
        return {500, failure.what()};
    }
}

common_json in_llama_terms(const Refusal& refusal) {
    common_json error = {
        {"code", refusal.status}, {"message", refusal.message}, {"type", type_of(refusal.status, false)}};
    if (refusal.overflow) {
        error["type"] = "exceed_context_size_error";
        error["n_prompt_tokens"] = refusal.overflow->tokens;
        error["n_ctx"] = refusal.overflow->capacity;
    }
    return {{"error", error}};
}

common_json in_anthropic_terms(const Refusal& refusal) {
    const std::string message = refusal.overflow
                                    ? string_format("prompt is too long: %zu tokens > %zu maximum",
                                                    refusal.overflow->tokens, refusal.overflow->capacity - 1)
                                    : refusal.message;
    return {{"type", "error"}, {"error", {{"type", type_of(refusal.status, true)}, {"message", message}}}};
}

}  // namespace reprise::api
