#include "explain/diagnosis.h"

namespace reprise::explain {
namespace {

using Kind = Change::Kind;

constexpr std::array kPlaceNames = {"message", "tool", "prompt"};
constexpr std::array kKindNames = {"edited", "added", "removed", "moved", "reasoning_dropped"};

std::string what_was_done(const Change& change) {
    constexpr std::array kVerbs = {"changed ", "added ", "removed ", "moved ", "dropped the reasoning of "};
    std::string text = kVerbs.at(static_cast<size_t>(change.kind));
    if (change.field != nullptr && std::string_view(change.field) != "content")
        text.append("the ").append(change.field).append(" of ");
    text += describe(change);
    return change.offset ? text + " at offset " + std::to_string(*change.offset) : text;
}

}  // namespace

std::string describe(const Change& change) {
    if (change.place == Change::Place::prompt) return "the prompt";
    if (change.place == Change::Place::tool) return "tool \"" + change.name + "\"";
    return "message " + std::to_string(change.index) + " (" + change.name + ")";
}

std::string describe(const Budget& budget) { return budget.flag + (" " + std::to_string(budget.mebibytes)); }

std::string describe(const Diagnosis& diagnosis) {
    const std::optional<Change>& change = diagnosis.change;
    switch (diagnosis.cause) {
        case Cause::new_text: break;
        case Cause::client_changed: return "the client " + what_was_done(*change);
        case Cause::template_rewrote:
            return "the template rewrote history" + (change ? ": it " + what_was_done(*change) : "");
        case Cause::retokenized: return "the same text came back as other tokens";
        case Cause::evicted:
            return diagnosis.budget ? "evicted; " + describe(*diagnosis.budget) + " would have kept it"
                                    : "evicted, though not for want of room: it was erased, pruned or never written";
        case Cause::other_setting: return "another model or setting: " + diagnosis.setting;
        case Cause::no_snapshot: return "no snapshot near where it leaves an earlier prompt";
    }
    return "new text only";
}

common_json to_json(const Diagnosis& diagnosis) {
    common_json why = {{"cause", kCauseNames.at(static_cast<size_t>(diagnosis.cause))},
                       {"text", describe(diagnosis)},
                       {"lost_n", diagnosis.lost}};
    if (const std::optional<Change>& change = diagnosis.change) {
        common_json& fields = why["change"] = common_json{{"place", kPlaceNames.at(static_cast<size_t>(change->place))},
                                                          {"kind", kKindNames.at(static_cast<size_t>(change->kind))}};
        if (change->place != Change::Place::prompt) {
            fields["index"] = change->index;
            fields["name"] = change->name;
        }
        if (change->field != nullptr) fields["field"] = change->field;
        if (change->offset) fields["offset"] = *change->offset;
    }
    if (diagnosis.budget)
        why["budget"] = common_json{{"flag", diagnosis.budget->flag}, {"mib", diagnosis.budget->mebibytes}};
    return why;
}

}  // namespace reprise::explain
