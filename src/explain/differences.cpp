#include "explain/differences.h"

#include <algorithm>
#include <span>

#include "explain/text.h"

namespace reprise::explain {
namespace {

using Kind = Change::Kind;
using Place = Change::Place;
using Parts = std::span<const Part>;

Difference edit(Change change, std::string_view was, std::string_view now) {
    const size_t same = common_prefix(was, now);
    change.offset = count_characters(was.substr(0, same));
    return {std::move(change), was.substr(same), now.substr(same)};
}

std::optional<Difference> in_tools(Parts was, Parts now) {
    const size_t index = std::ranges::mismatch(was, now, {}, &Part::hash, &Part::hash).in1 - was.begin();
    was = was.subspan(index);
    now = now.subspan(index);
    if (was.empty() && now.empty()) return std::nullopt;
    const auto has = [](Parts tools, const Part& tool) {
        return std::ranges::count(tools, tool.name, &Part::name) > 0;
    };
    const auto of = [&](Kind kind, const Part& tool) {
        return Difference{{Place::tool, kind, index, plain_name(tool.name)},
                          was.empty() ? std::string_view() : was.front().name,
                          now.empty() ? std::string_view() : now.front().name};
    };
    if (!now.empty() && !has(was, now.front())) return of(Kind::added, now.front());
    if (!was.empty() && !has(now, was.front())) return of(Kind::removed, was.front());
    if (was.front().name != now.front().name) return of(Kind::moved, now.front());
    return edit(of(Kind::edited, now.front()).change, was.front().text, now.front().text);
}

// Whether `parts` has the first of `others` further on. Its successor must agree too, since messages often repeat.
bool has_later(Parts parts, Parts others) {
    const Parts wanted = others.first(std::min<size_t>(others.size(), 2));
    const auto found = std::ranges::search(parts.subspan(1), wanted, {}, &Part::hash, &Part::hash);
    return !found.empty() || (parts.size() > 1 && parts.back().hash == others.front().hash);
}

// Both start at message `index`.
std::optional<Difference> in_message(Parts was_on, Parts now_on, size_t index) {
    const Part& was = was_on.front();
    const Part& now = now_on.front();
    if (was.hash == now.hash && was.reasoning == now.reasoning) return std::nullopt;
    const auto of = [&](Kind kind, const Part& message, const char* field = nullptr) {
        return Change{Place::message, kind, index, plain_name(message.name), field};
    };
    const bool is_in_step = was_on.size() > 1 && now_on.size() > 1 && was_on[1].hash == now_on[1].hash;
    if (was.hash != now.hash && !is_in_step) {
        if (has_later(was_on, now_on)) return Difference{of(Kind::removed, was), was.text, now.text};
        if (has_later(now_on, was_on)) return Difference{of(Kind::added, now), was.text, now.text};
    }
    if (was.name != now.name) return Difference{of(Kind::edited, now, "role"), was.text, now.text};
    if (now.reasoning.empty() && !was.reasoning.empty())
        return Difference{of(Kind::reasoning_dropped, now), was.reasoning};
    if (was.reasoning != now.reasoning) return edit(of(Kind::edited, now, "reasoning"), was.reasoning, now.reasoning);
    if (was.text != now.text) return edit(of(Kind::edited, now, "content"), was.text, now.text);
    return edit(of(Kind::edited, now, "tool_calls"), was.calls, now.calls);
}

}  // namespace

std::vector<Difference> differences(const Outline& was, const Outline& now) {
    constexpr size_t kMost = 8;
    std::vector<Difference> found;
    if (std::optional<Difference> tool = in_tools(was.tools, now.tools)) found.push_back(std::move(*tool));
    for (size_t index = 0; index < std::min(was.messages.size(), now.messages.size()) && found.size() < kMost;
         ++index) {
        std::optional<Difference> message =
            in_message(Parts(was.messages).subspan(index), Parts(now.messages).subspan(index), index);
        if (!message) continue;
        found.push_back(std::move(*message));
        // The lists are out of step from here.
        if (found.back().change.kind == Kind::added || found.back().change.kind == Kind::removed) break;
    }
    return found;
}

}  // namespace reprise::explain
