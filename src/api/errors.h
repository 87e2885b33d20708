// Errors in llama-server's format: {"error": {"code", "message", "type"}}.
#pragma once

#include <json.h>

#include <exception>
#include <stdexcept>
#include <string>

namespace reprise::api {

struct HttpError : std::runtime_error {
    HttpError(int code, const std::string& message) : std::runtime_error(message), status(code) {}
    int status;
};

common_json error_body(int status, const std::string& message);
// Its "code" is the HTTP status. Whatever was wrong with the request is a 4xx.
common_json error_body(const std::exception_ptr& error);

}  // namespace reprise::api
