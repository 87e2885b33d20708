// A one-line progress bar on standard error. It shows only on a terminal, and only once the work has proved slow.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>

namespace reprise::cli {

class ProgressBar {
public:
    explicit ProgressBar(std::string unit) : unit_(std::move(unit)) {}
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;
    ~ProgressBar() { clear(); }

    // The first call gives the starting point, from which the speed is reckoned.
    void show(size_t done, size_t total);
    void clear();

private:
    std::string unit_;
    std::chrono::steady_clock::time_point started_;
    size_t first_done_ = 0;
    bool visible_ = false;
};

}  // namespace reprise::cli
