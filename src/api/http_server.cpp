#include "api/http_server.h"

#include <cpp-httplib/httplib.h>

#include "api/errors.h"

namespace reprise::api {
namespace {

constexpr size_t kMostBodyMiB = 64;
constexpr int kMostDepth = 128;
constexpr const char* kJson = "application/json; charset=utf-8";

void send_error(httplib::Response& response, const common_json& body) {
    response.status = body.at("error").at("code").get<int>();
    response.set_content(body.dump_safe(), kJson);
}

// Templates and schemas are walked by recursion, which a deep enough value would take off the end of the stack.
void check_depth(std::string_view text) {
    int depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.size(); ++i) {
        if (text[i] == '"') in_string = !in_string;
        if (in_string) {
            i += text[i] == '\\' ? 1 : 0;
        } else if (text[i] == '[' || text[i] == '{') {
            if (++depth > kMostDepth)
                throw std::invalid_argument("the JSON is nested more than " + std::to_string(kMostDepth) + " deep");
        } else if (text[i] == ']' || text[i] == '}') {
            --depth;
        }
    }
}

bool is_loopback_name(std::string_view host) {
    const bool is_address = host.find_first_not_of("0123456789.") == std::string_view::npos;
    return host == "localhost" || host.ends_with(".localhost") || host == "::1" ||
           (is_address && host.starts_with("127."));
}

std::string_view without_port(std::string_view host) {
    return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

// Any web page can make a browser send requests to this machine, directly or by pointing its own name here.
bool is_from_a_foreign_page(const httplib::Request& request, bool is_loopback) {
    const std::string host = request.get_header_value("Host");
    const std::string origin = request.get_header_value("Origin");
    if (is_loopback && !host.empty() && !is_loopback_name(without_port(host))) return true;
    return !origin.empty() && !origin.ends_with("://" + host);
}

}  // namespace

common_json Exchange::body() const {
    check_depth(request.body);
    common_json parsed = common_json::parse(request.body);
    if (!parsed.is_object()) throw std::invalid_argument("the request's body must be a JSON object");
    return parsed;
}

void Exchange::reply(const common_json& content) const { response.set_content(content.dump_safe(), kJson); }

HttpServer::HttpServer(const common_params& params) : server_(std::make_unique<httplib::Server>()), port_(params.port) {
    // More than the engine queues, so that it is the engine that says when it is full.
    constexpr size_t kMostThreads = 512;
    if (params.hostnames.size() != 1) throw std::runtime_error("--host with several addresses is not implemented");
    const std::string& host = params.hostnames.front();
    server_->new_task_queue = [] { return new httplib::ThreadPool(4, kMostThreads); };
    server_->set_payload_max_length(kMostBodyMiB << 20);
    server_->set_read_timeout(params.timeout_read);
    server_->set_write_timeout(params.timeout_write);
    server_->set_tcp_nodelay(true);
    // The library's default would let a second server take the same port unnoticed.
    server_->set_socket_options([](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
    add_guards(is_loopback_name(host));
    add_routes();

    if (params.port == 0) port_ = server_->bind_to_any_port(host);
    if (params.port == 0 ? port_ < 0 : !server_->bind_to_port(host, port_)) {
        throw std::runtime_error("cannot listen on " + host + ", port " + std::to_string(params.port) +
                                 "; is it in use?");
    }
    thread_ = std::thread([this] { server_->listen_after_bind(); });
    server_->wait_until_ready();
}

HttpServer::~HttpServer() { stop(); }

void HttpServer::stop() {
    if (!thread_.joinable()) return;
    server_->stop();
    thread_.join();
}

void HttpServer::add_routes() {
    const auto to = [this](void (*route)(const Exchange&)) {
        return [this, route](const httplib::Request& request, httplib::Response& response) {
            const Service* service = service_;
            if (service == nullptr) throw HttpError(503, "Loading model");
            route({*service, request, response});
        };
    };
    for (const char* path : {"/health", "/v1/health"}) server_->Get(path, to(health));
    for (const char* path : {"/models", "/v1/models"}) server_->Get(path, to(list_models));
    for (const char* path : {"/completion", "/completions"}) server_->Post(path, to(completion));
    for (const char* path : {"/chat/completions", "/v1/chat/completions"}) server_->Post(path, to(chat_completions));
    server_->Post("/tokenize", to(tokenize));
    server_->Post("/detokenize", to(detokenize));
    server_->Post("/apply-template", to(apply_template));
    server_->Get("/props", to(properties));
    server_->Get("/slots", to(list_slots));
    server_->Post("/slots/:id", to(act_on_slot));
}

void HttpServer::add_guards(bool is_loopback) {
    using Outcome = httplib::Server::HandlerResponse;
    server_->set_pre_request_handler([is_loopback](const httplib::Request& request, httplib::Response& response) {
        if (!is_from_a_foreign_page(request, is_loopback)) return Outcome::Unhandled;
        send_error(
            response,
            error_body(403, "the request's Origin or Host is not this server; web pages elsewhere may not use it"));
        return Outcome::Handled;
    });
    server_->set_exception_handler([](const httplib::Request&, httplib::Response& response,
                                      const std::exception_ptr& error) { send_error(response, error_body(error)); });
    server_->set_error_handler([](const httplib::Request& request, httplib::Response& response) {
        if (!response.body.empty()) return;
        std::string message = httplib::status_message(response.status);
        if (response.status == 404) message = "there is no route for " + request.method + " " + request.path;
        if (response.status == 413) {
            message = "the body is over " + std::to_string(kMostBodyMiB) +
                      " MiB, or over 1 MiB without Content-Type: application/json";
        }
        send_error(response, error_body(response.status, message));
    });
}

}  // namespace reprise::api
