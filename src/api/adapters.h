// Which LoRA adapters a request gets, and at what scales. Thread-safe.
#pragma once

#include <common.h>
#include <json.h>

#include <mutex>

#include "model/model.h"

namespace reprise::api {

class Adapters {
public:
    explicit Adapters(const common_params& params);

    // `list` is [{"id", "scale"}, ...], and an adapter that it leaves out is off. Both throw std::invalid_argument.
    void set_defaults(const common_json& list);
    // An empty list asks for the defaults. The result is empty if it would be the scales of the command line.
    model::AdapterScales choose(const common_json& list) const;

    model::AdapterScales defaults() const;

private:
    model::AdapterScales read(const common_json& list) const;

    model::AdapterScales at_start_;
    mutable std::mutex mutex_;
    model::AdapterScales defaults_;
};

}  // namespace reprise::api
