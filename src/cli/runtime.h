// The model, its template and the engine, set up from the flags as `serve` and `complete` both need them.
#pragma once

#include <future>

#include "chat/renderer.h"
#include "cli/flags.h"
#include "engine/engine.h"
#include "model/model.h"

namespace reprise::cli {

// Completes `flags.params` with what the model says.
model::Model load_model(Flags& flags);

struct Runtime {
    explicit Runtime(Flags& flags);

    std::future<store::Pages> ready;  // for the cache, touched while the model loads
    model::Model model;
    std::unique_ptr<model::Projector> projector;  // if there is one
    chat::Renderer renderer;
    engine::Engine engine;  // last, as its thread uses the others
};

}  // namespace reprise::cli
