#include "cli/progress_bar.h"

#include <unistd.h>

#include <cstdio>

namespace reprise::cli {

void ProgressBar::show(size_t done, size_t total) {
    constexpr size_t kWidth = 30;
    constexpr double kPatience = 0.5;  // seconds
    const auto now = std::chrono::steady_clock::now();
    if (started_.time_since_epoch().count() == 0) {
        started_ = now;
        first_done_ = done;
    }
    const double seconds = std::chrono::duration<double>(now - started_).count();
    if (seconds < kPatience || done <= first_done_ || isatty(STDERR_FILENO) == 0) return;

    const double left = seconds * static_cast<double>(total - done) / static_cast<double>(done - first_done_);
    std::string bar(kWidth * done / total, '#');
    bar.resize(kWidth, '-');
    std::fprintf(stderr, "\r[%s] %zu/%zu %s, %.0f s left\033[K", bar.c_str(), done, total, unit_.c_str(), left);
    visible_ = true;
}

void ProgressBar::clear() {
    if (visible_) std::fputs("\r\033[K", stderr);
    visible_ = false;
}

}  // namespace reprise::cli
