#include "api/access.h"

#include <cpp-httplib/httplib.h>

#include <algorithm>

namespace reprise::api {
namespace {

bool is_loopback_name(std::string_view host) {
    const bool is_address = host.find_first_not_of("0123456789.") == std::string_view::npos;
    return host == "localhost" || host.ends_with(".localhost") || host == "::1" ||
           (is_address && host.starts_with("127."));
}

std::string_view without_port(std::string_view host) {
    return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

std::string_view host_of(std::string_view origin) {
    const size_t scheme = origin.find("://");
    return scheme == std::string_view::npos ? std::string_view() : without_port(origin.substr(scheme + 3));
}

store::Digest digest_of_key(const std::string& key) { return store::digest_of("API key " + key); }

// Takes the same time wherever they differ.
bool are_equal(const store::Digest& a, const store::Digest& b) {
    volatile unsigned difference = 0;
    for (size_t i = 0; i < a.size(); ++i) difference = difference | (a[i] ^ b[i]);
    return difference == 0;
}

}  // namespace

bool is_private(const common_params& params) {
    return !params.api_keys.empty() || is_loopback_name(params.hostnames.front());
}

Access::Access(const common_params& params) : params_(params) {
    if (params.cors_origins_explicit) {
        for (const std::string& origin : string_split<std::string>(params.cors_origins, ','))
            origins_.push_back(string_strip(origin));
    }
    for (const std::string& key : params.api_keys) keys_.push_back(digest_of_key(key));
}

bool Access::admits_page(const httplib::Request& request, httplib::Response& response) const {
    const std::string host = request.get_header_value("Host");
    const std::string origin = request.get_header_value("Origin");
    const bool is_own_name =
        !is_loopback_name(params_.hostnames.front()) || host.empty() || is_loopback_name(without_port(host));
    // A proxy in front passes on the name of the site that it serves.
    const auto is_at_host = [&](const std::string& allowed) {
        return allowed == "*" || host_of(allowed) == without_port(host);
    };
    if (!is_own_name && std::ranges::none_of(origins_, is_at_host)) return false;
    if (origin.empty()) return true;
    if (!allows(origin)) return origin.ends_with("://" + host);

    response.set_header("Access-Control-Allow-Origin", origin);
    response.set_header("Vary", "Origin");
    response.set_header("Access-Control-Allow-Credentials", params_.cors_credentials ? "true" : "false");
    if (request.method == "OPTIONS") {
        // To a browser, "*" does not cover Authorization.
        const std::string asked = request.get_header_value("Access-Control-Request-Headers", "*");
        response.set_header("Access-Control-Allow-Methods", params_.cors_methods);
        response.set_header("Access-Control-Allow-Headers", params_.cors_headers == "*" ? asked : params_.cors_headers);
    }
    return true;
}

std::optional<Scope> Access::tenant_of(const httplib::Request& request) const {
    if (keys_.empty()) return Scope();
    for (const char* header : {"Authorization", "X-Api-Key"}) {
        const std::string value = request.get_header_value(header);
        const store::Digest given = digest_of_key(value.starts_with("Bearer ") ? value.substr(7) : value);
        bool is_known = false;
        for (const store::Digest& key : keys_) is_known |= are_equal(key, given);
        if (is_known && !value.empty()) return "key-" + store::hex(std::as_bytes(std::span(given)));
    }
    return std::nullopt;
}

bool Access::allows(const std::string& origin) const {
    return std::ranges::any_of(origins_, [&](const std::string& allowed) {
        return allowed == "*" || allowed == origin || (allowed == "localhost" && is_loopback_name(host_of(origin)));
    });
}

}  // namespace reprise::api
