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

}  // namespace

void check_constraints(const json& request) {
    for (const std::string name : {"tools", "json_schema", "response_format", "grammar"}) {
        if (!request.contains(name)) continue;
        const std::string text = request.at(name).dump_safe();
        const size_t most = name == "tools" ? 4 : 1;
        if (text.size() > most << 20)
            throw std::invalid_argument(string_format("'%s' is over %zu MiB", name.c_str(), most));
        if (nests_too_deep(text)) throw std::invalid_argument("'" + name + "' has brackets nested more than 256 deep");
    }
}

task_params parse_settings(const llama_vocab& vocabulary, const common_params& defaults, const json& settings,
                           const common_chat_session& session) {
    check_constraints(settings);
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
