#include "api/errors.h"

#include "engine/request.h"

namespace reprise::api {
namespace {

const char* type_of(int status) {
    switch (status) {
        case 403: return "permission_error";
        case 404: return "not_found_error";
        case 500: return "server_error";
        case 501: return "not_supported_error";
        case 503: return "unavailable_error";
        default: return "invalid_request_error";
    }
}

}  // namespace

common_json error_body(int status, const std::string& message) {
    return {{"error", {{"code", status}, {"message", message}, {"type", type_of(status)}}}};
}

common_json error_body(const std::exception_ptr& error) {
    try {
        std::rethrow_exception(error);
    } catch (const HttpError& refusal) {
        return error_body(refusal.status, refusal.what());
    } catch (const engine::PromptTooLong& overflow) {
        common_json body = error_body(400, overflow.what());
        body["error"]["type"] = "exceed_context_size_error";
        body["error"]["n_prompt_tokens"] = overflow.tokens;
        body["error"]["n_ctx"] = overflow.capacity;
        return body;
    } catch (const engine::Unavailable& busy) {
        return error_body(503, busy.what());
    } catch (const std::invalid_argument& mistake) {
        return error_body(400, mistake.what());
    } catch (const common_json_error& mistake) {
        return error_body(400, mistake.what());
    } catch (const std::exception& failure) {
        return error_body(500, failure.what());
    }
}

}  // namespace reprise::api
