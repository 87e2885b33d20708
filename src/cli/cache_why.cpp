#include "cli/cache_why.h"

#include <cpp-httplib/httplib.h>
#include <json.h>
#include <unistd.h>

#include <iostream>

#include "cli/miss_printer.h"

namespace reprise::cli {
namespace {

constexpr const char* kUsage = R"(usage: reprise cache why [FLAGS]

Prints a running server's latest misses, and its advice.

  --url URL            the server, with any --api-prefix (default: http://127.0.0.1:8080)
  --api-key KEY        whose requests to show (default: $LLAMA_API_KEY)
  --cache-salt SALT    show the requests that had this cache_salt
  -n COUNT             how many (default: 5)
  --color WHEN         always, never or auto, which is on a terminal unless NO_COLOR is set
  --json
)";

struct Options {
    std::string url = "http://127.0.0.1:8080";
    std::string key = environment_variable("LLAMA_API_KEY");
    httplib::Params query;
    size_t count = 5;
    bool in_color = isatty(STDOUT_FILENO) != 0 && environment_variable("NO_COLOR").empty();
    bool as_json = false;
    bool wants_help = false;
};

Options parse(const Arguments& arguments) {
    Options options;
    for (ArgumentReader reader(arguments); reader.next();) {
        const std::string& word = reader.word();
        if (word == "--url") {
            options.url = reader.value();
        } else if (word == "--api-key") {
            options.key = reader.value();
        } else if (word == "--cache-salt") {
            options.query = {{"cache_salt", reader.value()}};
        } else if (word == "-n") {
            options.count = parse_count(word, reader.value(), "misses");
            if (options.count == 0) throw std::invalid_argument("-n takes a whole number above 0");
        } else if (word == "--color") {
            const std::string when = reader.value();
            if (when != "always" && when != "never" && when != "auto")
                throw std::invalid_argument("--color takes always, never or auto");
            if (when != "auto") options.in_color = when == "always";
        } else if (word == "--json") {
            options.as_json = true;
        } else if (word == "--help" || word == "-h") {
            options.wants_help = true;
        } else {
            throw std::invalid_argument("unexpected " + word + "; see reprise cache why --help");
        }
    }
    return options;
}

common_json fetch_report(const Options& options) {
    const std::string& url = options.url;
    if (!url.starts_with("http://") && !url.starts_with("https://"))
        throw std::invalid_argument("--url must start with http:// or https://");
    const size_t path = std::min(url.size(), url.find('/', url.find("://") + 3));
    std::string prefix = url.substr(path);
    // Clients are usually given an address that ends in one of these.
    for (const std::string_view ending : {"/", "/v1"}) {
        if (prefix.ends_with(ending)) prefix.resize(prefix.size() - ending.size());
    }
    httplib::Client client(url.substr(0, path));
    if (!client.is_valid()) throw std::invalid_argument(url + " is not an address that can be used");
    client.set_connection_timeout(10);
    client.set_read_timeout(30);
    if (!options.key.empty()) client.set_bearer_token_auth(options.key);
    const httplib::Result reply = client.Get(prefix + "/cache/requests", options.query, httplib::Headers());
    if (!reply)
        throw std::runtime_error("no server answers at " + url + " (" + httplib::to_string(reply.error()) +
                                 "); give its --url");
    if (reply->status == 401) throw std::runtime_error("the server wants one of its keys; give it with --api-key");

    common_json report = common_json::parse_no_throw(reply->body);
    if (reply->status == 200 && report.is_object() && report.contains("requests")) return report;
    if (reply->status != 404 && report.is_object() && report.contains("error"))
        throw std::runtime_error(for_terminal(report.at("error").value("message", "the server refused")));
    throw std::runtime_error("the server at " + url + " is not Reprise, or has another --api-prefix");
}

}  // namespace

int explain_misses(const Arguments& arguments) {
    const Options options = parse(arguments);
    if (options.wants_help) {
        std::cout << kUsage;
        return 0;
    }
    const common_json report = fetch_report(options);
    common_json misses = common_json::array();
    for (const common_json& request : report.at("requests")) {
        if (misses.size() < options.count && request.contains("why") && request.at("why").at("cause") != "new_text")
            misses.push_back(request);
    }
    const common_json shown = {{"totals", report.at("totals")}, {"advice", report.at("advice")}, {"misses", misses}};
    if (options.as_json) {
        std::cout << for_terminal(shown.dump_safe()) << '\n';
    } else {
        print_misses(std::cout, shown, options.in_color);
    }
    return 0;
}

}  // namespace reprise::cli
