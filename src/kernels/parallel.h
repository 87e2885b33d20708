// Lends ggml's CPU threads to other work. They spin between batches, so any further threads would only wait for a core.
#pragma once

#include <ggml-backend.h>

#include <functional>

namespace reprise::kernels {

// Calls work(index, count) on each of the back end's threads, and waits for all. Call while it runs no graph.
void in_parallel(ggml_backend& cpu, const std::function<void(int index, int count)>& work);

}  // namespace reprise::kernels
