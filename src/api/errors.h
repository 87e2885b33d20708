// Why a request was not answered, and how each dialect says so.
#pragma once

#include <json.h>

#include <exception>
#include <optional>
#include <stdexcept>
#include <string>

#include "engine/request.h"

namespace reprise::api {

struct HttpError : std::runtime_error {
    HttpError(int code, const std::string& message) : std::runtime_error(message), status(code) {}
    int status;
};

struct Refusal {
    int status;
    std::string message;
    std::optional<engine::PromptTooLong> overflow;
};

// Whatever was wrong with the request is a 4xx.
Refusal refusal_for(const std::exception_ptr& error);

// Clients look for the wording of an overflow, to know when to compact a conversation.
common_json in_llama_terms(const Refusal& refusal);
common_json in_anthropic_terms(const Refusal& refusal);

}  // namespace reprise::api
