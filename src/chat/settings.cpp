#include "chat/settings.h"

#include <server-schema.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace reprise::chat {
namespace {

// llama-server's parser would wrap them into 32 bits. A limit on the answer's length that is so large means none.
json with_numbers_in_range(const json& settings, const common_params& defaults) {
    json checked = json::object();
    for (const auto& [name, value] : settings.items()) {
        if (name != "messages" && name != "prompt" && name != "tools") checked[name] = value;
    }
    std::vector<std::string> names = {"id_slot", "top_logprobs", "thinking_budget_tokens"};
    task_params unused;
    for (const auto& field : server_schema::make_llama_cmpl_schema(defaults, unused))
        names.insert(names.end(), field->name.begin(), field->name.end());
    for (const std::string& name : names) {
        const json value = checked.value(name, json());
        if (!value.is_number() || std::abs(value.get<double>()) <= INT32_MAX) continue;
        if (name == "seed" && value.is_number_integer()) {
            // All ones would ask for a random one.
            checked[name] = static_cast<uint64_t>(value.get<int64_t>()) % UINT32_MAX;
        } else if ((name.starts_with("max_") || name == "n_predict") && value.get<double>() > 0) {
            checked[name] = INT32_MAX;
        } else {
            throw std::invalid_argument("'" + name + "' is out of range");
        }
    }
    return checked;
}

// Grammars and a schema's patterns are compiled by recursion.
bool nests_too_deep(std::string_view text) {
    constexpr int kMostDepth = 256;
    int depth = 0;
    return std::ranges::any_of(text, [&](char letter) {
        depth = std::max(0, depth + (letter == '(' ? 1 : 0) - (letter == ')' ? 1 : 0));
        return depth > kMostDepth;
    });
}

// A grammar must allow for every subset of an object's optional properties.
bool has_a_wide_object(const json& value) {
    constexpr size_t kMostProperties = 512;
    if (!value.is_object() && !value.is_array()) return false;
    if (value.contains("properties") && value.at("properties").size() > kMostProperties) return true;
    return std::any_of(value.begin(), value.end(), has_a_wide_object);
}

}  // namespace

void check_limits(const json& request) {
    const auto refuse = [](const std::string& name, const std::string& fault) {
        throw std::invalid_argument("'" + name + "' " + fault);
    };
    for (const auto& [name, most] : {std::pair<std::string, size_t>("messages", 10'000),
                                     {"tools", 1024},
                                     {"samplers", 32},
                                     {"grammar_triggers", 64}}) {
        if (request.contains(name) && request.at(name).size() > most)
            refuse(name, "has over " + std::to_string(most) + " items");
    }
    if (const json letters = request.value("samplers", json());
        letters.is_string() && letters.get<std::string>().size() > 32)
        refuse("samplers", "has over 32 items");
    for (const std::string name : {"tools", "json_schema", "response_format", "grammar"}) {
        if (!request.contains(name)) continue;
        const std::string text = request.at(name).dump_safe();
        const size_t most = name == "tools" ? 4 : 1;
        if (text.size() > most << 20) refuse(name, "is over " + std::to_string(most) + " MiB");
        if (nests_too_deep(text)) refuse(name, "has brackets nested more than 256 deep");
        if (has_a_wide_object(request.at(name))) refuse(name, "has an object of over 512 properties");
    }
    // A client's regular expression could overflow the engine's stack, or keep it busy for ever.
    for (const json& trigger : request.value("grammar_triggers", json::array())) {
        const int type = trigger.value("type", -1);
        if (type != COMMON_GRAMMAR_TRIGGER_TYPE_TOKEN && type != COMMON_GRAMMAR_TRIGGER_TYPE_WORD)
            refuse("grammar_triggers", "can have tokens and words, not patterns");
        if (trigger.value("value", "").size() > 256) refuse("grammar_triggers", "has a word of over 256 bytes");
    }
}

task_params parse_settings(const llama_vocab& vocabulary, const common_params& defaults, const json& settings,
                           const common_chat_session& session) {
    task_params params;
    try {
        params = server_schema::eval_llama_cmpl_schema(&vocabulary, defaults, defaults.sampling.logit_bias_eog,
                                                       with_numbers_in_range(settings, defaults));
    } catch (const std::exception& error) {
        throw std::invalid_argument(error.what());
    }
    const common_grammar given = params.sampling.grammar;
    session.apply_sampling(params.sampling);
    if (!session.grammar().empty() && !settings.value("grammar", "").empty()) {
        params.sampling.grammar = given;
        params.sampling.grammar_lazy = false;
        params.sampling.grammar_triggers.clear();
    }
    params.chat_format = session.format();
    std::ranges::copy(session.additional_stops(), std::back_inserter(params.antiprompt));
    return params;
}

}  // namespace reprise::chat
