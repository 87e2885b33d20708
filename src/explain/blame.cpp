// The outlines say what the client changed, and the keys say where the prompts first differ. A template may put tools
// before or after the system prompt, ignore a field, or rewrite an earlier message, so a change is matched to that
// place by its text.
#include "explain/blame.h"

#include <algorithm>
#include <unordered_set>

#include "explain/differences.h"
#include "explain/text.h"

namespace reprise::explain {
namespace {

using Kind = Change::Kind;
using Place = Change::Place;

// Templates add their own spaces, quotes and brackets.
std::string first_letters(std::string_view text, size_t most) {
    std::string letters;
    for (size_t at = 0; at < text.size() && letters.size() < most; ++at) {
        if (is_letter(text[at])) letters += text[at];
    }
    return letters;
}

// Empty if the text is so short that it would be found by chance.
std::string probe_for(std::string_view text) {
    const std::string letters = first_letters(text, 12);
    return letters.size() >= 4 ? letters : "";
}

bool opens_with(const Excerpt::Side& side, std::string_view text) {
    const std::string probe = probe_for(text);
    return !probe.empty() && first_letters(side.changed + side.after, 48).find(probe) != std::string::npos;
}

bool is_shown(const Difference& difference, const Excerpt& excerpt) {
    return opens_with(excerpt.was, difference.was) || opens_with(excerpt.now, difference.now);
}

// Only a message's own words are sure to be rendered as they are.
bool would_be_shown(const Difference& difference) {
    const Change& change = difference.change;
    const bool is_verbatim =
        change.place == Place::message && (change.field == nullptr || change.field != std::string_view("tool_calls"));
    return is_verbatim && !(probe_for(difference.was) + probe_for(difference.now)).empty();
}

// Among the first `same` messages, which the client has left as they were.
std::optional<Change> reasoning_left_out(const Outline& was, size_t same, const Excerpt& excerpt) {
    // Thoughts often begin alike, and those before the last question were probably left out already.
    std::optional<Change> found;
    for (size_t index = same; index-- > 0;) {
        const Part& message = was.messages[index];
        if (found && message.name == "user") break;
        if (opens_with(excerpt.was, message.reasoning) && !opens_with(excerpt.now, message.reasoning))
            found = {Place::message, Kind::reasoning_dropped, index, plain_name(message.name)};
    }
    return found;
}

// Whether `now` has an answer that `was` had at or after message `from`, as only the same conversation would.
bool goes_on_with(const Outline& was, const Outline& now, size_t from) {
    std::unordered_set<uint64_t> answers;
    for (const Part& message : std::span(was.messages).subspan(from)) {
        if (message.is_answer() && !(message.text.empty() && message.calls.empty())) answers.insert(message.hash);
    }
    return std::ranges::any_of(std::span(now.messages).subspan(from),
                               [&](const Part& message) { return answers.contains(message.hash); });
}

Diagnosis in_plain_text(const Outline& was, const Outline& now) {
    Change change = {Place::prompt};
    if (!was.text.empty() && !now.text.empty())
        change.offset = count_characters(std::string_view(now.text).substr(0, common_prefix(was.text, now.text)));
    return {Cause::client_changed, 0, change};
}

Diagnosis in_chat(const Outline& was, const Outline& now, const Excerpt& excerpt, bool is_before_answer) {
    std::vector<Difference> all = differences(was, now);
    const auto in_messages =
        std::ranges::find(all, Place::message, [](const Difference& one) { return one.change.place; });
    const size_t same =
        in_messages != all.end() ? in_messages->change.index : std::min(was.messages.size(), now.messages.size());
    if (is_before_answer && was.messages.back().is_answer()) {
        std::erase_if(all, [&](const Difference& one) {
            return one.change.place == Place::message && one.change.index + 1 == was.messages.size();
        });
    }
    if (std::optional<Change> change = reasoning_left_out(was, same, excerpt); change && was.options == now.options)
        return {Cause::template_rewrote, 0, std::move(change)};
    for (const Difference& difference : all) {
        if (is_shown(difference, excerpt)) return {Cause::client_changed, 0, difference.change};
    }
    const bool has_history = std::ranges::any_of(std::span(was.messages).first(same), &Part::is_answer);
    if (!all.empty() && !(has_history && would_be_shown(all.front())))
        return {Cause::client_changed, 0, all.front().change};
    if (was.options != now.options)
        return {.cause = Cause::other_setting, .setting = "chat_template_kwargs or reasoning_effort"};
    return {Cause::template_rewrote};
}

}  // namespace

Diagnosis blame(const Sent& was, const Sent& now, size_t shared, const TextOf& text_of) {
    if (was.outline.is_chat() != now.outline.is_chat()) return {};
    const KeySpan old_rest = KeySpan(was.keys).subspan(shared);
    const KeySpan new_rest = KeySpan(now.keys).subspan(std::max(shared, now.reused));
    const size_t repeated = repeated_keys(old_rest, new_rest);
    Excerpt excerpt = excerpt_of(was.keys, now.keys, shared, text_of);
    Diagnosis diagnosis = excerpt.is_same_text ? Diagnosis{Cause::retokenized}
                          : now.outline.is_chat()
                              ? in_chat(was.outline, now.outline, excerpt, shared + kAnswerHeader < was.prompt)
                              : in_plain_text(was.outline, now.outline);

    const std::optional<Change>& change = diagnosis.change;
    const bool is_clients = diagnosis.cause == Cause::client_changed;
    // A few stock phrases do not make two requests the same.
    const bool repeats_much =
        repeated > 0 && (!is_clients || 2 * repeated >= std::min(old_rest.size(), new_rest.size()));
    // Otherwise the change was foreseen, and computed while the server was idle.
    const bool is_felt = now.reused <= shared;
    const bool is_same_conversation =
        change && goes_on_with(was.outline, now.outline, change->place == Place::message ? change->index : 0);
    if (!repeats_much && !(is_felt && is_same_conversation)) return {};
    diagnosis.lost = repeated;
    diagnosis.earlier = was.id;
    diagnosis.excerpt = std::move(excerpt);
    return diagnosis;
}

}  // namespace reprise::explain
