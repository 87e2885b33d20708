// The little of SQLite that the disk index needs. A Database belongs to one thread at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>

struct sqlite3;
struct sqlite3_stmt;

namespace reprise::store {

struct DatabaseError : std::runtime_error {
    DatabaseError(const std::string& message, bool is_damage) : std::runtime_error(message), damaged(is_damage) {}
    bool damaged;  // as opposed to busy, full or read-only
};

class Database {
public:
    using Value = std::variant<int64_t, std::string_view>;

    class Row {
    public:
        explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
        int64_t integer(int column) const;
        std::string text(int column) const;

    private:
        sqlite3_stmt* statement_;
    };

    explicit Database(const std::filesystem::path& path);

    // Runs one statement, which is prepared once and known by its address. `visit` must not run the same statement.
    void run(const char* sql, std::initializer_list<Value> values = {}, const std::function<void(Row)>& visit = {});
    // The first column of the last row, or 0.
    int64_t number(const char* sql, std::initializer_list<Value> values = {});
    void run_script(const char* sql);
    // Runs `body` holding the write lock that all processes share, and rolls back if it throws.
    void transaction(const std::function<void()>& body);

private:
    struct Release {
        void operator()(sqlite3* connection) const;
        void operator()(sqlite3_stmt* statement) const;
    };
    void check(int code) const;

    std::unique_ptr<sqlite3, Release> connection_;
    std::map<const char*, std::unique_ptr<sqlite3_stmt, Release>> statements_;
};

}  // namespace reprise::store
