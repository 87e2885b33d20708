// The server's own page, whose files (src/page) are built into the program.
#pragma once

#include <string>

namespace httplib {
class Server;
}

namespace reprise::api {

// Serves it at `prefix`/. It holds no data, so it needs no API key; it asks for one to fetch any.
void add_page(httplib::Server& server, const std::string& prefix);

}  // namespace reprise::api
