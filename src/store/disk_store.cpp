// Files are created and removed only under the index's write lock, and before the commit. A crash can therefore leave a
// file with no entry, which sweep() removes, or an entry with no file, which is dropped when it is first missed.
#include "store/disk_store.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <system_error>

namespace reprise::store {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSchema = R"(
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS entries (
        name TEXT PRIMARY KEY, parent TEXT NOT NULL, model TEXT NOT NULL, start INTEGER NOT NULL,
        keys INTEGER NOT NULL, bytes INTEGER NOT NULL, used INTEGER NOT NULL) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS by_parent ON entries (parent, keys, start);
    CREATE INDEX IF NOT EXISTS by_age ON entries (used, start DESC);
    CREATE TABLE IF NOT EXISTS total AS SELECT 0 AS bytes;
    CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON entries BEGIN UPDATE total SET bytes = bytes + new.bytes; END;
    CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON entries BEGIN UPDATE total SET bytes = bytes - old.bytes; END;
    PRAGMA user_version = 1;
    COMMIT;
)";

constexpr const char* kIndexFile = "index.sqlite";
constexpr size_t kNameBytes = 20;

// What a file costs: whole blocks, and its share of the index.
int64_t charge_for(size_t file_bytes) {
    constexpr size_t kBlock = 4096;
    constexpr size_t kInIndex = 1024;
    return static_cast<int64_t>((file_bytes + kBlock - 1) / kBlock * kBlock + kInIndex);
}

int64_t integer(size_t value) { return static_cast<int64_t>(std::min<size_t>(value, INT64_MAX)); }
int64_t integer(DiskStore::Time time) { return time.time_since_epoch().count(); }

std::string name_from(const Digest& digest, const char* suffix) {
    return hex(std::as_bytes(std::span(digest).first(kNameBytes))) + suffix;
}

bool is_entry_name(const std::string& name) {
    return name.find_first_not_of("0123456789abcdef") == 2 * kNameBytes &&
           (name.substr(2 * kNameBytes) == ".rows" || name.substr(2 * kNameBytes) == ".snap");
}

uint64_t inode_of(const fs::path& path) {
    struct stat status = {};
    return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

void remove_quietly(const fs::path& path) {
    std::error_code ignored;
    fs::remove(path, ignored);
}

}  // namespace

// Runs `body` on the index. A damaged index is replaced by an empty one, and the entries that it listed are lost.
template <class Body>
auto DiskStore::with_index(const Body& body) {
    try {
        open_index();
        return body();
    } catch (const DatabaseError& error) {
        index_.reset();
        if (!error.damaged) throw;
        warn_(std::string(error.what()) + "; starting an empty one");
        for (const fs::directory_entry& file : fs::directory_iterator(folder_)) remove_quietly(file.path());
        open_index();
        return body();
    }
}

DiskStore::DiskStore(const fs::path& folder, Warn warn)
    : folder_(folder / ("prompts-v" + std::to_string(kFormatVersion))), warn_(std::move(warn)) {}

std::string DiskStore::rows_name(PrefixNames& names, size_t start) {
    return name_from(names.name_of(start + 1), ".rows");
}

std::string DiskStore::snapshot_name(PrefixNames& names, size_t position) {
    return name_from(names.name_of(position), ".snap");
}

DiskStore::Chain DiskStore::find(const Digest& root, KeySpan keys) {
    return with_index([&] {
        Chain chain;
        PrefixNames names(root, keys);
        while (chain.covered() < keys.size()) {
            const size_t start = chain.covered();
            Entry rows = {rows_name(names, start), start, start};
            if (!lists(rows.name)) break;
            read(rows.name, [&](RecordReader& file) {
                const bool in_place = file.expect(RecordType::keys).position == start;
                rows.end += shared_length(file.read_keys(), keys.subspan(start));
                if (!in_place || rows.end == start) throw DamagedFile("it holds other keys than its name says");
            });
            if (rows.end == start) break;
            index_->run(
                "SELECT name, start FROM entries WHERE parent = ? AND keys = 0 AND start <= ? ORDER BY start",
                {rows.name, integer(rows.end)}, [&](Database::Row row) {
                    const auto position = static_cast<size_t>(row.integer(1));
                    if (position <= start || position > rows.end || row.text(0) != snapshot_name(names, position))
                        return;
                    chain.snapshots.push_back({row.text(0), position, position});
                });
            chain.rows.push_back(std::move(rows));
        }
        return chain;
    });
}

bool DiskStore::read(const std::string& name, const std::function<void(RecordReader&)>& read) {
    try {
        RecordReader file(File::open(path_of(name)));
        std::vector<std::byte> own_name;
        file.expect(RecordType::identity);
        file.read_payload(own_name);
        if (file.version() != kFormatVersion || !std::ranges::equal(own_name, std::as_bytes(std::span(name)))) {
            throw DamagedFile("it belongs to another prompt or model");
        }
        read(file);
        return true;
    } catch (const DamagedFile& error) {
        warn_("dropping cache entry " + name + ": " + error.what());
        remove_quietly(path_of(name));
    } catch (const std::system_error& error) {
        if (error.code() != std::errc::no_such_file_or_directory) throw;
    }
    lost_.push_back(name);
    return false;
}

bool DiskStore::add(const NewEntry& added, size_t budget, const std::function<void(RecordWriter&)>& write) {
    constexpr size_t kFraming = 8192;  // more than any file's
    const auto& [name, start, end] = added.entry;
    const auto most = static_cast<size_t>(charge_for(added.bytes + kFraming));
    bool stored = false;
    if (most > budget) {
        ++refusals_;
        return false;
    }
    with_index([&] {
        index_->transaction([&] {
            if (lists(name)) return;
            const bool has_room = make_room(budget - most, added.used);
            refusals_ += has_room ? 0 : 1;
            if (!has_room || (!added.parent.empty() && !lists(added.parent))) return;
            try {
                File file = File::create(path_of(name));
                RecordWriter writer(file);
                writer.write({RecordType::identity}, std::as_bytes(std::span(name)));
                write(writer);
                writer.write({RecordType::end});
                index_->run("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)",
                            {name, added.parent, added.model, integer(start), integer(end - start),
                             charge_for(writer.bytes_written()), integer(added.used)});
            } catch (...) {
                remove_quietly(path_of(name));
                throw;
            }
            stored = true;
        });
    });
    return stored;
}

void DiskStore::touch(const std::vector<std::string>& names, Time used) {
    with_index([&] {
        index_->transaction([&] {
            for (const std::string& name : names) {
                index_->run("UPDATE entries SET used = ?1 WHERE name = ?2 AND used < ?1", {integer(used), name});
            }
        });
    });
}

void DiskStore::drop(const std::string& name) {
    with_index([&] {
        index_->transaction([&] {
            // Another process may have stored it afresh since it was missed.
            if (lists(name) && !fs::exists(path_of(name))) remove_subtree(name);
        });
    });
}

void DiskStore::erase(const Chain& chain) {
    with_index([&] {
        index_->transaction([&] {
            for (auto rows = chain.rows.rbegin(); rows != chain.rows.rend(); ++rows) {
                const bool whole = index_->number("SELECT start + keys FROM entries WHERE name = ?", {rows->name}) ==
                                   integer(rows->end);
                if (!whole || index_->number("SELECT 1 FROM entries WHERE parent = ? AND keys > 0", {rows->name}) != 0)
                    return;
                remove_subtree(rows->name);
            }
        });
    });
}

void DiskStore::prune(size_t budget, Time cutoff) {
    with_index([&] {
        index_->transaction([&] {
            forget_traces(*index_, cutoff);
            make_room(0, cutoff);
            make_room(budget, Time::max());
        });
    });
}

void DiskStore::sweep() {
    with_index([&] {
        index_->run("PRAGMA integrity_check(1)", {}, [](Database::Row row) {
            if (row.text(0) != "ok") throw DatabaseError("cache index: it is inconsistent", true);
        });
        index_->transaction([&] {
            std::map<std::string, int64_t> files;
            for (const fs::directory_entry& file : fs::directory_iterator(folder_)) {
                std::error_code gone;
                const size_t size = file.file_size(gone);
                if (!gone && is_entry_name(file.path().filename())) files[file.path().filename()] = charge_for(size);
            }
            std::vector<std::string> broken;
            index_->run("SELECT name, bytes, parent = '' OR parent IN (SELECT name FROM entries) FROM entries", {},
                        [&](Database::Row row) {
                            const auto file = files.extract(row.text(0));
                            if (file && file.mapped() == row.integer(1) && row.integer(2) != 0) return;
                            if (file)
                                warn_("dropping cache entry " + file.key() + ": it does not agree with the index");
                            broken.push_back(row.text(0));
                        });
            for (const std::string& name : broken) {
                if (lists(name)) remove_subtree(name);
            }
            for (const auto& [name, charge] : files) remove_quietly(path_of(name));
            index_->run("UPDATE total SET bytes = (SELECT coalesce(sum(bytes), 0) FROM entries)");
        });
    });
}

size_t DiskStore::check() {
    std::vector<std::string> names;
    with_index(
        [&] { index_->run("SELECT name FROM entries", {}, [&](Database::Row row) { names.push_back(row.text(0)); }); });
    std::vector<std::byte> payload;
    for (const std::string& name : names) {
        read(name, [&](RecordReader& file) {
            for (bool more = true; more; file.read_payload(payload)) more = file.next().type != RecordType::end;
        });
    }
    const size_t damaged = take_lost().size();
    sweep();
    return damaged;
}

void DiskStore::clear() {
    sweep();
    prune(0, Time::max());
    with_index([&] { index_->run_script("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"); });
}

DiskStore::Totals DiskStore::totals() {
    Totals totals;
    with_index([&] {
        index_->run("SELECT sum(bytes), sum(keys), sum(keys > 0), sum(keys = 0) FROM entries", {},
                    [&](Database::Row row) {
                        const auto count = [&](int column) { return static_cast<size_t>(row.integer(column)); };
                        totals = {count(0), count(1), count(2), count(3)};
                    });
    });
    return totals;
}

std::vector<DiskStore::Conversation> DiskStore::conversations(size_t most) {
    std::vector<Conversation> found;
    with_index([&] {
        index_->run(
            R"(SELECT name, model, start + keys, used FROM entries AS tip WHERE keys > 0 AND NOT EXISTS
                         (SELECT 1 FROM entries WHERE parent = tip.name AND keys > 0 AND start = tip.start + tip.keys)
                       ORDER BY used DESC LIMIT ?)",
            {integer(most)}, [&](Database::Row row) {
                found.push_back({row.text(0), row.text(1), static_cast<size_t>(row.integer(2)),
                                 Time(Time::duration(row.integer(3)))});
            });
    });
    return found;
}

size_t DiskStore::bytes() {
    return with_index([&] { return static_cast<size_t>(index_->number("SELECT bytes FROM total")); });
}

void DiskStore::use_index(const std::function<void(Database&)>& use) {
    with_index([&] { use(*index_); });
}

// Opens it again if another process, or the user, has removed or replaced it.
void DiskStore::open_index() {
    const fs::path path = folder_ / kIndexFile;
    if (index_ && inode_of(path) == index_inode_) return;
    index_.reset();
    make_private_folder(folder_);
    Database index(path);
    if (index.number("PRAGMA user_version") == 0) {
        fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
        index.run_script(kSchema);
    }
    index.run_script(
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 524288");
    index_inode_ = inode_of(path);
    index_.emplace(std::move(index));
}

bool DiskStore::lists(const std::string& name) {
    return index_->number("SELECT 1 FROM entries WHERE name = ?", {name}) != 0;
}

void DiskStore::remove_subtree(const std::string& name) {
    for (std::vector<std::string> doomed = {name}; !doomed.empty();) {
        const std::string next = std::move(doomed.back());
        doomed.pop_back();
        remove_quietly(path_of(next));
        // Without this check, an index that lists what it cannot delete would keep a caller looping.
        const bool deleted = index_->number("DELETE FROM entries WHERE name = ? RETURNING 1", {next}) != 0;
        if (!deleted) throw DatabaseError("cache index: it is inconsistent", true);
        index_->run("SELECT name FROM entries WHERE parent = ?", {next},
                    [&](Database::Row row) { doomed.push_back(row.text(0)); });
    }
}

// A prompt's entries are touched together, so of the oldest the deepest goes first.
bool DiskStore::make_room(size_t budget, Time used_before) {
    while (index_->number("SELECT bytes FROM total") > integer(budget)) {
        std::optional<std::string> oldest;
        index_->run("SELECT name FROM entries WHERE used < ? ORDER BY used, start DESC LIMIT 1", {integer(used_before)},
                    [&](Database::Row row) { oldest = row.text(0); });
        if (!oldest) return false;
        remove_subtree(*oldest);
        ++evictions_;
    }
    return true;
}

// A name from a damaged index must not lead out of the folder.
fs::path DiskStore::path_of(const std::string& name) const {
    return folder_ / (is_entry_name(name) ? name : "invalid");
}

}  // namespace reprise::store
