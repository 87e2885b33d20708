#include "store/database.h"

#include <sqlite3.h>

namespace reprise::store {

int64_t Database::Row::integer(int column) const { return sqlite3_column_int64(statement_, column); }

std::string Database::Row::text(int column) const {
    const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement_, column));
    return text != nullptr ? text : "";
}

void Database::Release::operator()(sqlite3* connection) const { sqlite3_close(connection); }

void Database::Release::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

Database::Database(const std::filesystem::path& path) {
    constexpr int kBusyMilliseconds = 10'000;
    sqlite3* connection = nullptr;
    const int code = sqlite3_open_v2(path.c_str(), &connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
    connection_.reset(connection);
    check(code);
    sqlite3_busy_timeout(connection, kBusyMilliseconds);
}

void Database::run(const char* sql, std::initializer_list<Value> values, const std::function<void(Row)>& visit) {
    auto& prepared = statements_[sql];
    if (prepared == nullptr) {
        sqlite3_stmt* fresh = nullptr;
        check(sqlite3_prepare_v2(connection_.get(), sql, -1, &fresh, nullptr));
        prepared.reset(fresh);
    }
    const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared.get(), sqlite3_reset);
    int index = 0;
    for (const Value& value : values) {
        const auto* text = std::get_if<std::string_view>(&value);
        check(text != nullptr ? sqlite3_bind_text(statement.get(), ++index, text->data(),
                                                  static_cast<int>(text->size()), SQLITE_STATIC)
                              : sqlite3_bind_int64(statement.get(), ++index, std::get<int64_t>(value)));
    }
    int code = sqlite3_step(statement.get());
    for (; code == SQLITE_ROW; code = sqlite3_step(statement.get())) {
        if (visit) visit(Row(statement.get()));
    }
    check(code);
}

int64_t Database::number(const char* sql, std::initializer_list<Value> values) {
    int64_t result = 0;
    run(sql, values, [&](Row row) { result = row.integer(0); });
    return result;
}

void Database::run_script(const char* sql) { check(sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr)); }

void Database::transaction(const std::function<void()>& body) {
    run("BEGIN IMMEDIATE");
    try {
        body();
        run("COMMIT");
    } catch (...) {
        sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
        throw;
    }
}

void Database::check(int code) const {
    if (code == SQLITE_OK || code == SQLITE_DONE) return;
    // Our statements are fixed and correct, so a complaint about one means that the schema or an index has changed.
    const bool damaged =
        code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR || code == SQLITE_CONSTRAINT;
    throw DatabaseError(std::string("cache index: ") + sqlite3_errmsg(connection_.get()), damaged);
}

}  // namespace reprise::store
