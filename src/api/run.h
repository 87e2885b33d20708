// The requests of one exchange, from their submission until all are answered or the client goes away. Used by one
// thread at a time.
#pragma once

#include <chrono>
#include <deque>

#include "api/generation.h"

namespace httplib {
class DataSink;
}

namespace reprise::api {

class Run {
public:
    // `requests` has params.n_cmpl for each of the prompts. Throws as Engine::submit() does.
    Run(const Exchange& exchange, const task_params& params, Generation generation,
        std::vector<engine::Request> requests);

    bool is_finished() const { return unfinished_ == 0; }
    // Returns at the end, when the client has gone (with false), or when it is time for a sign of life.
    bool advance(const std::function<bool(const std::string&)>& write);
    json whole();
    // The body of a reply whose headers have gone. Unless it is streamed, white space keeps the client waiting.
    bool write_body(httplib::DataSink& sink);

private:
    std::string on(const engine::Event& event);

    Generation generation_;
    std::function<bool()> is_closed_;
    std::chrono::seconds ping_interval_;
    bool is_streamed_;
    size_t unfinished_;
    engine::Ticket ticket_;
    // One of each for each request.
    std::vector<std::unique_ptr<Reply>> replies_;
    std::deque<Explainer::Watch> watches_;
};

}  // namespace reprise::api
