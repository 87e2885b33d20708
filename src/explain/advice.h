// Notices the causes that repeat for one client, and says what to do about each. Not thread-safe.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "explain/diagnosis.h"

namespace reprise::explain {

struct Advice {
    std::string habit;     // a short name for what repeats
    std::string text;      // with none of a prompt's text, but for a tool's name
    size_t mebibytes = 0;  // of the budget that it names
    size_t misses = 0;
    size_t lost = 0;  // keys
    double seconds = 0;

    // A single miss is an event, and a few tokens are not worth anyone's time.
    bool is_due() const { return misses >= 2 && lost >= 32; }
};

class Adviser {
public:
    // Returns the advice for this miss's habit when it first falls due.
    std::optional<Advice> note(const Diagnosis& diagnosis, size_t lost, double seconds);
    std::vector<Advice> due() const;  // the costliest first

private:
    std::vector<Advice> habits_;  // of which there are a dozen
};

}  // namespace reprise::explain
