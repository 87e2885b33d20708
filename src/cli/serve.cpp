#include <log.h>

#include "api/http_server.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/runtime.h"

namespace reprise::cli {

int serve(const Arguments& arguments) {
    std::optional<Flags> flags =
        parse_flags(arguments, LLAMA_EXAMPLE_SERVER, "usage: reprise serve -m MODEL.gguf [FLAGS]");
    if (!flags) return 0;
    // Listening first reports a port in use before a long load, and lets clients see that the model is on its way.
    api::HttpServer server(flags->params);
    Runtime runtime(*flags);
    const api::Service service = {flags->params, runtime.model, runtime.renderer, runtime.engine};

    catch_interrupts();
    server.open(service);
    LOG_INF("listening on http://%s:%d\n", flags->params.hostnames.front().c_str(), server.port());
    wait_for_interrupt();

    LOG_INF("stopping\n");
    runtime.engine.shut_down();
    server.stop();
    return 0;
}

}  // namespace reprise::cli
