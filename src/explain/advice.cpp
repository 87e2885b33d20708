#include "explain/advice.h"

#include <algorithm>

namespace reprise::explain {
namespace {

using Kind = Change::Kind;

bool is_like_a_clock(const Excerpt& excerpt) {
    const auto is_a_reading = [](const std::string& text) {
        return text.size() <= 48 && text.find_first_of("0123456789") != std::string::npos;
    };
    return is_a_reading(excerpt.was.changed) && is_a_reading(excerpt.now.changed);
}

Advice for_client(const Change& change, const Excerpt& excerpt) {
    const std::string where = describe(change) + (change.offset ? " at offset " + std::to_string(*change.offset) : "");
    if (change.place == Change::Place::tool) {
        if (change.kind == Kind::moved)
            return {"tool_order",
                    "The client sends its tools in a different order from one request to the next. Sort them, or turn "
                    "off the plug-in that shuffles them."};
        if (change.kind == Kind::edited)
            return {"tool_definition",
                    "Tool definitions keep changing, last in " + where + ". Move what varies into a message."};
        return {"tool_list", "Tools keep coming and going, last " + where +
                                 ". Send the same list every time, and narrow it with tool_choice."};
    }
    if (change.kind == Kind::reasoning_dropped)
        return {"stripped_reasoning",
                "The client leaves the model's reasoning out when it sends an answer back. Have it return "
                "reasoning_content, or the thinking blocks, unchanged."};
    if (change.kind == Kind::removed)
        return {"trimmed_history",
                "The client keeps dropping old messages, and all after them is computed again. Have it drop many at "
                "once, and seldom."};
    if (change.kind == Kind::edited && is_like_a_clock(excerpt))
        return {"clock", "There is a clock or a counter in " + where +
                             ". Take it out, keep only the date, or move it to the newest message."};
    if (change.name == "system" || change.name == "developer")
        return {"system_prompt",
                "The system prompt keeps changing, last in " + where + ". Move what varies to the newest message."};
    return {"edited_history", "The client keeps changing text that it has sent, last in " + where +
                                  ". Have it only add to the end, or make its edits all at once."};
}

Advice for_budget(const Budget& budget) {
    return {budget.flag, "The cache is too small for what is in use. Start the server with " + describe(budget) + ".",
            budget.mebibytes};
}

Advice advice_for(const Diagnosis& diagnosis) {
    switch (diagnosis.cause) {
        case Cause::client_changed: return for_client(*diagnosis.change, *diagnosis.excerpt);
        case Cause::template_rewrote:
            return {"template",
                    "The chat template renders a turn differently once another follows. If it has an option to keep "
                    "reasoning, such as preserve_thinking, set that with --chat-template-kwargs."};
        case Cause::retokenized:
            return {"retokenized",
                    "Answers come back as other tokens than the model chose, which a grammar or a high temperature "
                    "makes likely. /completion can be sent the tokens themselves."};
        case Cause::evicted:
            if (!diagnosis.budget)
                return {"erased",
                        "Prompts come back after being erased or pruned. See what else uses the cache's folder."};
            return for_budget(*diagnosis.budget);
        case Cause::other_setting:
            return {"setting", "Prompts come back under another model or setting (" + diagnosis.setting +
                                   "). State is reused only while those stay the same."};
        default:
            return {"snapshots",
                    "Prompts part in mid-message, and this model can resume only at a snapshot. Put the text that they "
                    "share in a message of its own."};
    }
}

}  // namespace

std::optional<Advice> Adviser::note(const Diagnosis& diagnosis, size_t lost, double seconds) {
    if (!diagnosis.is_miss()) return std::nullopt;
    Advice latest = advice_for(diagnosis);
    auto advice = std::ranges::find(habits_, latest.habit, &Advice::habit);
    if (advice == habits_.end()) advice = habits_.insert(advice, latest);
    const bool was_due = advice->is_due();
    // Only the largest budget would have kept everything.
    if (latest.mebibytes >= advice->mebibytes) {
        advice->text = std::move(latest.text);
        advice->mebibytes = latest.mebibytes;
    }
    advice->misses += 1;
    advice->lost += lost;
    advice->seconds += seconds;
    return advice->is_due() && !was_due ? std::optional(*advice) : std::nullopt;
}

std::vector<Advice> Adviser::due() const {
    std::vector<Advice> due;
    std::ranges::copy_if(habits_, std::back_inserter(due), &Advice::is_due);
    std::ranges::sort(due, std::greater(), &Advice::seconds);
    return due;
}

}  // namespace reprise::explain
