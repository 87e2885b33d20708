// /cache/requests and /cache/tree: what the page and `reprise cache why` show, each to its owner only.
#include "api/cache_report.h"

#include <cpp-httplib/httplib.h>

#include "api/access.h"
#include "api/errors.h"
#include "api/prompts.h"

namespace reprise::api {
namespace {

using json = common_json;

Scope scope_to_report(const Exchange& exchange) {
    if (!exchange.service.params.endpoint_slots)
        throw HttpError(501, "the cache's reports are turned off by --no-slots");
    if (!is_private(exchange.service.params))
        throw HttpError(403, "the cache's reports quote prompts, so beyond loopback the server needs an --api-key");
    exchange.response.set_header("Cache-Control", "no-store");
    json body = json::object();
    if (exchange.request.has_param("cache_salt")) body["cache_salt"] = exchange.request.get_param_value("cache_salt");
    return blank_prompt(exchange, body).scope;
}

json to_json(const explain::Excerpt& excerpt) {
    const auto side = [](const explain::Excerpt::Side& text) {
        return json{{"changed", text.changed}, {"after", text.after}};
    };
    return {{"before", excerpt.before}, {"was", side(excerpt.was)}, {"now", side(excerpt.now)}};
}

json to_json(const explain::Record& record) {
    constexpr std::array kStates = {"waiting", "prefilling", "answering", "done", "stopped"};
    json all = {{"id", record.id},
                {"time", std::chrono::system_clock::to_time_t(record.time)},
                {"route", record.route},
                {"state", kStates.at(static_cast<size_t>(record.state))},
                {"prompt_n", record.prompt},
                {"memory_n", record.from_memory},
                {"disk_n", record.from_disk},
                {"computed_n", record.computed},
                {"generated_n", record.generated},
                {"waiting_ms", record.seconds_waiting * 1e3},
                {"computing_ms", record.seconds_computing * 1e3}};
    if (!record.diagnosis) return all;
    all["why"] = why_of(record);
    if (record.diagnosis->earlier > 0) all["earlier"] = record.diagnosis->earlier;
    if (record.diagnosis->excerpt) all["excerpt"] = to_json(*record.diagnosis->excerpt);
    return all;
}

json to_json(const cache::TierUsage& usage) {
    return {{"bytes", usage.bytes}, {"budget", usage.budget}, {"evictions", usage.evictions}};
}

json to_json(const cache::Branch& branch, const llama_vocab& vocabulary) {
    constexpr std::array kRoles = {"filler", "boundary", "end", "turn", "branch"};
    constexpr size_t kKeysBefore = 12;
    constexpr size_t kKeysAfter = 32;
    json snapshots = json::array();
    for (const cache::Branch::Mark& mark : branch.snapshots) {
        json one = {{"position", mark.position}, {"in_memory", mark.role.has_value()}, {"on_disk", mark.on_disk}};
        if (mark.role) one["role"] = kRoles.at(static_cast<size_t>(*mark.role));
        snapshots.push_back(one);
    }
    const auto text = [&](size_t first, size_t end) {
        return chat::text_of(vocabulary, KeySpan(branch.keys).first(std::min(end, branch.keys.size())).subspan(first));
    };
    return {{"parent", branch.parent ? json(*branch.parent) : json()},
            {"fork", branch.fork},
            {"end", branch.keys.size()},
            {"memory_end", branch.in_memory},
            {"disk_end", branch.on_disk},
            {"before", text(branch.fork - std::min(branch.fork, kKeysBefore), branch.fork)},
            {"text", text(branch.fork, branch.fork + kKeysAfter)},
            {"snapshots", snapshots}};
}

}  // namespace

json why_of(const explain::Record& record) {
    json why = to_json(*record.diagnosis);
    why["lost_ms"] = record.seconds_lost() * 1e3;
    return why;
}

void cache_requests(const Exchange& exchange) {
    const explain::Overview overview =
        exchange.service.explainer().journal().overview(owner_of(scope_to_report(exchange)));
    json requests = json::array();
    for (const explain::Record& record : overview.records) requests.push_back(to_json(record));
    json advice = json::array();
    for (const explain::Advice& one : overview.advice) {
        advice.push_back({{"habit", one.habit},
                          {"text", one.text},
                          {"misses", one.misses},
                          {"lost_n", one.lost},
                          {"lost_ms", one.seconds * 1e3}});
    }
    const explain::Totals& totals = overview.totals;
    exchange.reply({{"model", exchange.service.model_name()},
                    {"totals",
                     {{"requests", totals.requests},
                      {"misses", totals.misses},
                      {"reused_n", totals.reused},
                      {"computed_n", totals.computed},
                      {"lost_n", totals.lost},
                      {"saved_ms", totals.seconds_saved() * 1e3},
                      {"lost_ms", totals.seconds_lost * 1e3}}},
                    {"advice", advice},
                    {"requests", requests}});
}

void cache_tree(const Exchange& exchange) {
    const Service& service = exchange.service;
    json branches = json::array();
    for (const cache::Branch& branch : service.engine().branches(scope_to_report(exchange)))
        branches.push_back(to_json(branch, service.vocabulary()));
    const engine::Load load = service.engine().load();
    exchange.reply({{"memory", to_json(load.memory)}, {"disk", to_json(load.disk)}, {"branches", branches}});
}

}  // namespace reprise::api
