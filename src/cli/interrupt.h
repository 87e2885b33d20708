// SIGINT and SIGTERM, as a request to stop in good order. A second one ends the process at once.
#pragma once

namespace reprise::cli {

void catch_interrupts();
bool interrupted();
void wait_for_interrupt();

}  // namespace reprise::cli
