#include "api/page.h"

#include <cpp-httplib/httplib.h>

#include <string_view>

namespace reprise::api {
namespace {

using namespace std::string_view_literals;

struct PageFile {
    std::string_view name;
    std::string_view content;
};

constexpr PageFile kFiles[] = {
#include "page_files.inc"
};

// Only its own files run, nothing leaves for another site, and no string can become markup.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const char* type_of(std::string_view name) {
    if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
    if (name.ends_with(".css")) return "text/css; charset=utf-8";
    return name.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

}  // namespace

void add_page(httplib::Server& server, const std::string& prefix) {
    for (const PageFile& file : kFiles) {
        const std::string path = file.name == "index.html" ? "/" : "/page/" + std::string(file.name);
        server.Get(prefix + path, [&file](const httplib::Request&, httplib::Response& response) {
            response.set_header("Content-Security-Policy", kPolicy);
            response.set_header("X-Content-Type-Options", "nosniff");
            response.set_header("Cache-Control", "no-cache");
            response.set_content(file.content.data(), file.content.size(), type_of(file.name));
        });
    }
    // Its addresses are relative to the slash.
    if (!prefix.empty())
        server.Get(prefix, [prefix](const httplib::Request&, httplib::Response& response) {
            response.set_redirect(prefix + "/");
        });
}

}  // namespace reprise::api
