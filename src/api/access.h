// Who may use the server: which web pages, and which API keys. Thread-safe.
#pragma once

#include <common.h>

#include <optional>
#include <string>
#include <vector>

#include "store/hash.h"

namespace httplib {
struct Request;
struct Response;
}  // namespace httplib

namespace reprise::api {

// Whether everyone who can reach the server is either on this machine or has a key.
bool is_private(const common_params& params);

class Access {
public:
    explicit Access(const common_params& params);

    // Any web page can make a browser send requests to this machine, directly or by pointing its own name here. False
    // for such a request, unless --cors-origins allows it, in which case the response is given the headers that say so.
    bool admits_page(const httplib::Request& request, httplib::Response& response) const;
    // The cache's scope for the request's key, which is empty if no keys are in use. Nothing if the key is wrong.
    std::optional<Scope> tenant_of(const httplib::Request& request) const;

private:
    bool allows(const std::string& origin) const;

    const common_params& params_;
    std::vector<std::string> origins_;
    std::vector<store::Digest> keys_;
};

}  // namespace reprise::api
