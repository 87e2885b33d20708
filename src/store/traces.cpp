// The table is made by its first writer, since an index may be read-only, or from a release that had none.
#include "store/traces.h"

namespace reprise::store {
namespace {

bool has_traces(Database& index) { return index.number("SELECT 1 FROM sqlite_master WHERE name = 'traces'") != 0; }

}  // namespace

void add_trace(Database& index, const Trace& trace, Time now) {
    const auto integer = [](uint64_t value) { return static_cast<int64_t>(value); };
    index.transaction([&] {
        index.run(R"(CREATE TABLE IF NOT EXISTS traces (
            fingerprint INTEGER NOT NULL, setup INTEGER NOT NULL, keys_hash INTEGER NOT NULL, keys INTEGER NOT NULL,
            bytes INTEGER NOT NULL, model TEXT NOT NULL, used INTEGER NOT NULL))");
        const int64_t row =
            index.number("INSERT INTO traces VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING rowid",
                         {integer(trace.fingerprint), integer(trace.setup), integer(trace.keys_hash),
                          integer(trace.keys), integer(trace.bytes), trace.model, now.time_since_epoch().count()});
        index.run("DELETE FROM traces WHERE rowid <= ?", {row - integer(kMostTraces)});
    });
}

std::vector<Trace> read_traces(Database& index) {
    std::vector<Trace> traces;
    if (!has_traces(index)) return traces;
    index.run("SELECT fingerprint, setup, keys_hash, keys, bytes, model FROM traces ORDER BY rowid DESC LIMIT ?",
              {static_cast<int64_t>(kMostTraces)}, [&](Database::Row row) {
                  const auto number = [&](int column) { return static_cast<uint64_t>(row.integer(column)); };
                  traces.push_back({number(0), number(1), number(2), number(3), number(4), row.text(5)});
              });
    return traces;
}

void forget_traces(Database& index, Time before) {
    if (has_traces(index)) index.run("DELETE FROM traces WHERE used < ?", {before.time_since_epoch().count()});
}

}  // namespace reprise::store
