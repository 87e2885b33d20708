#include <log.h>

#include "api/http_server.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/runtime.h"

namespace reprise::cli {
namespace {

void serve_until_interrupted(api::HttpServer& server, const api::Service& service) {
    catch_interrupts();
    server.open(service);
    LOG_INF("listening on http://%s:%d\n", service.params.hostnames.front().c_str(), server.port());
    if (service.params.ui && service.generates())
        LOG_INF("its page, at %s/, shows what the cache reuses and why prompts miss\n",
                service.params.api_prefix.c_str());
    wait_for_interrupt();

    LOG_INF("stopping\n");
    if (service.generates()) service.engine().shut_down();
    server.stop();
}

}  // namespace

int serve(const Arguments& arguments) {
    std::optional<Flags> flags =
        parse_flags(arguments, LLAMA_EXAMPLE_SERVER, "usage: reprise serve -m MODEL.gguf [FLAGS]");
    if (!flags) return 0;
    // Listening first reports a port in use before a long load, and lets clients see that the model is on its way.
    api::HttpServer server(flags->params);
    if (flags->params.embedding) {
        model::Embedder embedder(flags->params);
        serve_until_interrupted(server, {flags->params, embedder});
    } else {
        Runtime runtime(*flags);
        serve_until_interrupted(server, {flags->params, {runtime.model, runtime.renderer, runtime.engine}});
    }
    return 0;
}

}  // namespace reprise::cli
