#include "engine/conversation_files.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace reprise::engine {
namespace {

// A file has an image's state, but not the image, so nothing from there on can be computed again.
void cut_at_first_image(Keys& keys) { keys.erase(std::ranges::find_if(keys, is_media), keys.end()); }

}  // namespace

SavedFile ConversationFiles::save_file(const std::filesystem::path& path, const Keys& keys) {
    return {keys.size(), cache::save_state_file(path, caches_.memory(), identity_, {keys})};
}

cache::StateFile ConversationFiles::load_file(const std::filesystem::path& path) {
    cache::StateFile file = read_file(Scope(), path);
    for (Keys& keys : file.branches) cut_at_first_image(keys);
    return file;
}

SavedFile ConversationFiles::save_slot(const Scope& scope, int slot, const std::filesystem::path& path) {
    const std::vector<Keys>& conversation = idle_slot(slot).conversation;
    if (conversation.empty() || conversation.front().empty() || slots_.all()[slot].scope != scope)
        throw std::invalid_argument("the slot is empty, so there is nothing to save");
    return SavedFile{conversation.front().size(),
                     cache::save_state_file(path, caches_.memory(), identity_, conversation, scope)};
}

cache::StateFile ConversationFiles::restore_slot(const Scope& scope, int slot, const std::filesystem::path& path,
                                                 const std::function<Prompt(const Keys&)>& prompt_of) {
    using enum cache::StateFile::Outcome;
    Slot& target = idle_slot(slot);
    cache::StateFile file = read_file(scope, path);
    if (file.outcome != loaded && file.outcome != tokens_only) return file;
    for (Keys& keys : file.branches) {
        if (file.outcome == tokens_only) {
            cut_at_first_image(keys);
            idle_.add({scope, keys, slot, [prompt = prompt_of(keys)] { return prompt; }});
        }
        if (cache::DiskTier* disk = caches_.disk()) disk->save(scope, keys);
    }
    if (target.scope != scope) slots_.clear(target);
    target.scope = scope;
    target.conversation = file.branches;
    return file;
}

size_t ConversationFiles::erase_slot(const Scope& scope, int slot) {
    Slot& target = idle_slot(slot);
    if (target.scope != scope) return 0;
    const std::vector<Keys> branches = std::exchange(target.conversation, {});
    for (auto keys = branches.rbegin(); keys != branches.rend(); ++keys) {
        idle_.note_request({target.scope, *keys}, 0);
        caches_.memory().erase(target.scope, *keys);
        if (cache::DiskTier* disk = caches_.disk()) disk->erase(target.scope, *keys);
    }
    slots_.clear(target);
    return branches.empty() ? 0 : branches.front().size();
}

Slot& ConversationFiles::idle_slot(int slot) {
    idle_.yield();
    if (slot < 0 || slot >= model_.sequences()) throw std::invalid_argument("there is no slot " + std::to_string(slot));
    if (slots_.all()[slot].busy) throw Unavailable("slot " + std::to_string(slot) + " is busy");
    return slots_.all()[slot];
}

// llama.cpp's files do not say which vocabulary they are for.
cache::StateFile ConversationFiles::read_file(const Scope& scope, const std::filesystem::path& path) {
    cache::StateFile file = cache::load_state_file(path, caches_.memory(), identity_, scope);
    const Key tokens = llama_vocab_n_tokens(&model_.vocabulary());
    if (std::ranges::all_of(file.branches | std::views::join, [&](Key key) { return key < tokens; })) return file;
    return {cache::StateFile::Outcome::other_vocabulary, "it holds tokens that this model does not have"};
}

}  // namespace reprise::engine
