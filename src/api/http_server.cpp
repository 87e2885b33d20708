#include "api/http_server.h"

#include <cpp-httplib/httplib.h>

#include "api/errors.h"
#include "api/page.h"

namespace reprise::api {
namespace {

constexpr size_t kMostBodyMiB = 64;
// More than the engine queues, so that it is the engine that says when it is full.
constexpr size_t kMostConnections = 512;

void refuse(const httplib::Request& request, httplib::Response& response, const Refusal& refusal) {
    const bool for_anthropic = request.path.find("/v1/messages") != std::string::npos;
    response.status = refusal.status;
    response.set_content((for_anthropic ? in_anthropic_terms(refusal) : in_llama_terms(refusal)).dump_safe(),
                         kJsonType);
}

// A thread for each connection, and some more to tell those over the limit that they are.
class Connections final : public httplib::TaskQueue {
public:
    explicit Connections(std::atomic<size_t>& open) : open_(open) {}

    bool enqueue(std::function<void()> serve) override {
        return threads_.enqueue([this, serve = std::move(serve)] {
            ++open_;
            serve();
            --open_;
        });
    }
    void shutdown() override { threads_.shutdown(); }

private:
    std::atomic<size_t>& open_;
    httplib::ThreadPool threads_{4, 2 * kMostConnections, kMostConnections};
};

}  // namespace

HttpServer::HttpServer(const common_params& params)
    : server_(std::make_unique<httplib::Server>()), access_(params), port_(params.port) {
    constexpr int kMostSecondsOfSilence = 60;  // in the middle of sending a request
    if (params.hostnames.size() != 1) throw std::runtime_error("--host with several addresses is not implemented");
    const std::string& host = params.hostnames.front();
    server_->new_task_queue = [this] { return new Connections(connections_); };
    server_->set_payload_max_length(kMostBodyMiB << 20);
    server_->set_read_timeout(std::min(params.timeout_read, kMostSecondsOfSilence));
    server_->set_write_timeout(params.timeout_write);
    server_->set_tcp_nodelay(true);
    // The library's default would let a second server take the same port unnoticed.
    server_->set_socket_options([](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
    add_guards();
    add_routes(params.api_prefix);
    if (params.ui && !params.embedding) add_page(*server_, params.api_prefix);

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

void HttpServer::add_routes(const std::string& prefix) {
    using Route = void (*)(const Exchange&);
    const auto to = [this](Route route) {
        return [this, route](const httplib::Request& request, httplib::Response& response) {
            const std::optional<Scope> tenant = route == health ? Scope() : access_.tenant_of(request);
            if (!tenant) throw HttpError(401, "Invalid API Key");
            const Service* service = service_;
            if (service == nullptr) throw HttpError(503, "Loading model");
            route({*service, request, response, *tenant});
        };
    };
    const auto get = [&](const std::string& path, Route route) { server_->Get(prefix + path, to(route)); };
    const auto post = [&](const std::string& path, Route route) { server_->Post(prefix + path, to(route)); };
    for (const std::string version : {"", "/v1"}) {
        get(version + "/health", health);
        get(version + "/models", list_models);
        post(version + "/chat/completions", chat_completions);
        post(version + "/chat/completions/input_tokens", count_chat_tokens);
        post(version + "/responses", responses);
        post(version + "/responses/input_tokens", count_response_tokens);
        post(version + "/embeddings", embeddings);
    }
    post("/v1/completions", text_completions);
    post("/v1/messages", messages);
    post("/v1/messages/count_tokens", count_message_tokens);
    post("/completion", completion);
    post("/completions", completion);
    post("/infill", infill);
    post("/embedding", embeddings);
    post("/tokenize", tokenize);
    post("/detokenize", detokenize);
    post("/apply-template", apply_template);
    get("/props", properties);
    get("/metrics", metrics);
    get("/cache/requests", cache_requests);
    get("/cache/tree", cache_tree);
    get("/lora-adapters", list_adapters);
    post("/lora-adapters", set_adapters);
    get("/slots", list_slots);
    post("/slots/:id", act_on_slot);
}

void HttpServer::add_guards() {
    using Outcome = httplib::Server::HandlerResponse;
    server_->set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
        if (connections_ > kMostConnections) {
            refuse(request, response,
                   {503, "there are more than " + std::to_string(kMostConnections) + " connections"});
        } else if (!access_.admits_page(request, response)) {
            refuse(request, response, {403, "the request's Origin or Host is not this server; see --cors-origins"});
        } else if (request.method != "OPTIONS") {
            return Outcome::Unhandled;
        }
        return Outcome::Handled;
    });
    server_->set_exception_handler(
        [](const httplib::Request& request, httplib::Response& response, const std::exception_ptr& error) {
            refuse(request, response, refusal_for(error));
        });
    server_->set_error_handler([](const httplib::Request& request, httplib::Response& response) {
        if (!response.body.empty()) return;
        std::string message = httplib::status_message(response.status);
        if (response.status == 404) message = "there is no route for " + request.method + " " + request.path;
        if (response.status == 413) {
            message = "the body is over " + std::to_string(kMostBodyMiB) +
                      " MiB, or over 1 MiB without Content-Type: application/json";
        }
        refuse(request, response, {response.status, message});
    });
}

}  // namespace reprise::api
