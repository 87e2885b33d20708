#include "cli/interrupt.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <system_error>

namespace reprise::cli {
namespace {

std::atomic<bool> seen = false;
// Any thread may get the signal; a pipe is the safe way for it to wake another.
std::array<int, 2> wake_pipe = {-1, -1};

void on_signal(int number) {
    if (seen.exchange(true)) _exit(128 + number);
    [[maybe_unused]] const ssize_t written = write(wake_pipe[1], "", 1);
}

}  // namespace

void catch_interrupts() {
    if (pipe(wake_pipe.data()) != 0) throw std::system_error(errno, std::generic_category(), "cannot create a pipe");
    struct sigaction action = {};
    action.sa_handler = on_signal;
    for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

bool interrupted() { return seen; }

void wait_for_interrupt() {
    pollfd readable = {wake_pipe[0], POLLIN, 0};
    while (!seen) poll(&readable, 1, -1);
}

}  // namespace reprise::cli
