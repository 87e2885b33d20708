// The HTTP front end: listening, routing, and what every request must pass before it reaches a route.
#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "api/access.h"
#include "api/service.h"

namespace httplib {
class Server;
}

namespace reprise::api {

class HttpServer {
public:
    // Listens at once, and answers 503 until open() is called. Throws std::runtime_error if the address is not free.
    // `params` must outlive it.
    explicit HttpServer(const common_params& params);
    HttpServer(const HttpServer&) = delete;
    HttpServer& operator=(const HttpServer&) = delete;
    ~HttpServer();

    int port() const { return port_; }
    // `service` must live until stop() returns.
    void open(const Service& service) { service_ = &service; }
    // Waits for the requests in progress, so shut the engine down first.
    void stop();

private:
    void add_routes(const std::string& prefix);
    void add_guards();

    std::unique_ptr<httplib::Server> server_;
    Access access_;
    std::atomic<size_t> connections_ = 0;
    std::atomic<const Service*> service_ = nullptr;
    int port_;
    std::thread thread_;
};

}  // namespace reprise::api
