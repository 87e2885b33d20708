// /slots: lists the slots, and saves, restores or erases one's conversation.
#include <cpp-httplib/httplib.h>
#include <log.h>

#include <charconv>

#include "api/errors.h"
#include "api/service.h"
#include "chat/landmarks.h"

namespace reprise::api {
namespace {

using Outcome = cache::StateFile::Outcome;

int slot_of(const Exchange& exchange) {
    const std::string& text = exchange.request.path_params.at("id");
    int slot = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), slot);
    if (error != std::errc() || end != text.data() + text.size())
        throw std::invalid_argument("a slot's id is a number");
    return slot;
}

std::filesystem::path path_of(const Exchange& exchange, const std::string& name) {
    std::filesystem::path folder = exchange.service.params.slot_save_path;
    if (exchange.service.params.api_keys.size() > 1)
        store::make_private_folder(folder /= exchange.tenant.substr(0, 20));
    const std::filesystem::path path = folder / name;
    if (!fs_validate_filename(name) || std::filesystem::is_symlink(path)) {
        throw std::invalid_argument("'filename' must be the plain name of a file in the --slot-save-path folder");
    }
    return path;
}

double milliseconds_since(int64_t start) { return static_cast<double>(ggml_time_us() - start) / 1e3; }

common_json save(const Exchange& exchange, int slot, const std::string& name) {
    const int64_t start = ggml_time_us();
    const engine::SavedFile saved = exchange.service.engine().save_slot(exchange.tenant, slot, path_of(exchange, name));
    return {
        {"n_saved", saved.tokens}, {"n_written", saved.bytes}, {"timings", {{"save_ms", milliseconds_since(start)}}}};
}

common_json restore(const Exchange& exchange, int slot, const std::string& name) {
    const int64_t start = ggml_time_us();
    const std::filesystem::path path = path_of(exchange, name);
    if (!std::filesystem::is_regular_file(path)) throw std::invalid_argument("there is no slot file named " + name);
    cache::StateFile file;
    try {
        file = exchange.service.engine().restore_slot(exchange.tenant, slot, path, [&](const Keys& keys) {
            return engine::Prompt{exchange.tenant, keys, chat::message_starts(exchange.service.vocabulary(), keys)};
        });
    } catch (const cache::NotAStateFile&) {
        throw std::invalid_argument(name + " is not a slot file");
    }
    if (file.outcome == Outcome::damaged || file.outcome == Outcome::other_vocabulary) {
        throw std::invalid_argument("cannot restore " + name + ": " + file.reason);
    }
    common_json reply = {{"n_restored", file.branches.front().size()},
                         {"n_read", file.bytes},
                         {"timings", {{"restore_ms", milliseconds_since(start)}}}};
    if (file.outcome == Outcome::tokens_only) {
        LOG_INF("slot %d: rebuilding from the file's tokens, since %s\n", slot, file.reason.c_str());
        reply["rebuilding"] = file.reason;
    }
    return reply;
}

}  // namespace

void list_slots(const Exchange& exchange) {
    if (!exchange.service.params.endpoint_slots) throw HttpError(501, "/slots is turned off by --no-slots");
    common_json slots = common_json::array();
    for (const engine::SlotStatus& slot : exchange.service.engine().slots()) {
        slots.push_back({{"id", slots.size()},
                         {"n_ctx", exchange.service.capacity()},
                         {"speculative", exchange.service.model().draft_model() != nullptr},
                         {"is_processing", slot.busy},
                         {"n_tokens", slot.scope == exchange.tenant ? slot.tokens : 0}});
    }
    exchange.reply(slots);
}

void act_on_slot(const Exchange& exchange) {
    if (exchange.service.params.slot_save_path.empty())
        throw HttpError(501, "slot actions need the server to be started with --slot-save-path");
    const int slot = slot_of(exchange);
    const std::string action = exchange.request.get_param_value("action");
    common_json reply;
    if (action == "erase") {
        reply["n_erased"] = exchange.service.engine().erase_slot(exchange.tenant, slot);
    } else if (action == "save" || action == "restore") {
        const std::string name = exchange.body().value("filename", "");
        reply = action == "save" ? save(exchange, slot, name) : restore(exchange, slot, name);
        reply["filename"] = name;
    } else {
        throw std::invalid_argument("'action' must be save, restore or erase");
    }
    reply["id_slot"] = slot;
    exchange.reply(reply);
}

}  // namespace reprise::api
