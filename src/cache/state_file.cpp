#include "cache/state_file.h"

#include <array>
#include <cstring>
#include <optional>

#include "cache/records.h"

namespace reprise::cache {
namespace {

using Outcome = StateFile::Outcome;
using store::RecordType;

// llama.cpp's session and slot files start with a magic number, a version and a counted list of 32-bit tokens.
std::optional<Keys> read_llama_tokens(const std::filesystem::path& path) {
    constexpr uint32_t kSession = 0x6767736e;
    constexpr uint32_t kSequence = 0x67677371;
    store::File file = store::File::open(path);
    std::array<uint32_t, 3> head = {};
    file.read(std::as_writable_bytes(std::span(head)));
    if (head[0] != kSession && head[0] != kSequence) return std::nullopt;
    if (file.size() < sizeof head + size_t{head[2]} * sizeof(int32_t)) throw store::DamagedFile("it is cut short");
    std::vector<int32_t> words(head[2]);
    file.read(std::as_writable_bytes(std::span(words)));
    // llama-server wraps the tokens: -1, a version, their count, the tokens, then any media.
    std::span<const int32_t> tokens = words;
    if (tokens.size() >= 3 && tokens[0] == -1)
        tokens = tokens.subspan(3, std::min<size_t>(tokens[2], tokens.size() - 3));
    return Keys(tokens.begin(), tokens.end());
}

void load_records(store::RecordReader file, PrefixCache& cache, const Identity& identity, const Scope& scope,
                  StateFile& result) {
    file.expect(RecordType::keys);
    result.branches.push_back(file.read_keys());
    Identity theirs = {};
    file.expect(RecordType::identity);
    file.read_payload(std::as_writable_bytes(std::span(&theirs, 1)));
    if (theirs.vocabulary != identity.vocabulary) {
        result = {Outcome::other_vocabulary, "it was written with another vocabulary"};
        return;
    }
    if (file.version() != store::kFormatVersion || theirs.state != identity.state) {
        result.outcome = Outcome::tokens_only;
        result.reason = "its state is from another model, setting, machine or release";
        return;
    }
    std::optional<RecordLoader> loader(std::in_place, cache, scope, result.branches.back());
    for (store::RecordHead head = file.next(); head.type != RecordType::end; head = file.next()) {
        if (head.type == RecordType::keys) {
            loader.reset();
            result.branches.push_back(file.read_keys());
            loader.emplace(cache, scope, result.branches.back());
        } else {
            loader->load(file, head);
        }
    }
    file.read_payload(std::span<std::byte>());
}

}  // namespace

size_t save_state_file(const std::filesystem::path& path, const PrefixCache& cache, const Identity& identity,
                       const std::vector<Keys>& branches, const Scope& scope) {
    size_t bytes = 0;
    store::replace_file(path, [&](store::File& output) {
        store::RecordWriter file(output);
        for (const Keys& keys : branches) {
            const bool is_first = &keys == &branches.front();
            write_keys(file, 0, keys);
            if (is_first) file.write({RecordType::identity}, std::as_bytes(std::span(&identity, 1)));
            const size_t written = is_first ? 0 : shared_length(keys, branches.front());
            const Path state = cache.path(scope, keys);
            // A snapshot follows its rows at once, so that a reader with less memory still gets some of both.
            auto snapshot = state.snapshots.begin();
            for (const Rows& rows : state.rows) {
                if (rows.end() > written) write_rows(file, rows_from(rows, written));
                for (; snapshot != state.snapshots.end() && snapshot->position <= rows.end(); ++snapshot) {
                    if (snapshot->position > written) write_snapshot(file, *snapshot);
                }
            }
        }
        file.write({RecordType::end});
        bytes = file.bytes_written();
    });
    return bytes;
}

StateFile load_state_file(const std::filesystem::path& path, PrefixCache& cache, const Identity& identity,
                          const Scope& scope) {
    StateFile result;
    try {
        if (store::RecordReader::is_record_file(path)) {
            load_records(store::RecordReader(store::File::open(path)), cache, identity, scope, result);
        } else if (std::optional<Keys> tokens = read_llama_tokens(path)) {
            result = {Outcome::tokens_only, "it was written by llama.cpp", {std::move(*tokens)}};
        } else {
            throw NotAStateFile(path.string() + " is not a prompt cache");
        }
    } catch (const store::DamagedFile& error) {
        result.outcome = Outcome::damaged;
        result.reason = std::string("it is damaged: ") + error.what();
    }
    result.bytes = std::filesystem::file_size(path);
    return result;
}

}  // namespace reprise::cache
