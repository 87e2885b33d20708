#include "chat/settings.h"

#include <server-schema.h>

#include <algorithm>
#include <stdexcept>

namespace reprise::chat {

task_params parse_settings(const llama_vocab& vocabulary, const common_params& defaults, const json& settings,
                           const common_chat_session& session) {
    task_params params;
    try {
        params =
            server_schema::eval_llama_cmpl_schema(&vocabulary, defaults, defaults.sampling.logit_bias_eog, settings);
    } catch (const std::exception& error) {
        throw std::invalid_argument(error.what());
    }
    session.apply_sampling(params.sampling);
    params.chat_format = session.format();
    std::ranges::copy(session.additional_stops(), std::back_inserter(params.antiprompt));
    return params;
}

}  // namespace reprise::chat
